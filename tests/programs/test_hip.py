"""Whole HIP programs: what their calls order and answer, and how they are built."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from gpusync.checker.settings import Settings
from gpusync.loading.compilers.clang import HipBuild
from gpusync.programs.choices import Choices
from gpusync.programs.process.recipes import Recipe
from gpusync.programs.runner import run_binary
from gpusync.targets.amdgpu.chips import CHIPS
from tests.programs.test_agents import runner
from tests.programs.test_faults import named_lines
from tests.support import slow

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="programs run on Linux")

SOURCES, CASES = Path(__file__).parent / "sources/hip", Path(__file__).parent / "cases"
FAULTS = {
    "streams": ("race", {"fill", "use"}),
    "upload": ("race", {"copy", "use"}),
    "download": ("race", {"fill", "use"}),
    "memset": ("race", {"copy", "use"}),
    "peer_copy": ("race", {"copy", "use"}),
    "timing_event": ("race", {"fill", "read"}),
    "stream_value": ("race", {"fill", "use"}),
    "several_gpus": ("race", {"fill", "use"}),
    "coarse_flag": ("race", {"raise", "poll"}),
    "coarse_registered": ("race", {"raise", "poll"}),
    "coarse_data": ("race", {"send", "read"}),
    "coarse_input": ("race", {"write", "receive"}),
    "coarse_output": ("race", {"send", "read"}),
    "peer_flag": ("race", {"raise", "await"}),
    "inner_memset": ("race", {"copy", "use"}),
    "message_test": ("race", {"first", "second"}),
    "freed": ("bounds", {"fill"}),
    "host_pointer": ("bounds", {"fill"}),
}


def run_in(folder, *words):
    folder.mkdir()
    return runner(folder, *words)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return runner(tmp_path_factory.mktemp("rules"), SOURCES / "rules.hip")


@pytest.mark.parametrize("name", FAULTS)
def test_a_call_orders_only_what_hip_promises(run, name):
    report = run(name)
    assert [(each.kind, named_lines(each)) for each in report.findings] == [FAULTS[name]], report
    assert "cuda" not in str(report).lower()
    assert ("coarse-grained" in str(report)) == name.startswith(("coarse", "peer_flag"))
    assert run(name, "fixed").ok


@pytest.mark.parametrize("name", ["within_a_wave", "within_an_overlapping_wave"])
def test_after_a_race_within_a_wave_the_program_gets_what_lockstep_gives(run, capfd, name):
    assert [named_lines(each) for each in run(name).findings] == [{"stage", "swap"}]
    assert run(name, "fixed").ok and capfd.readouterr().out == "3 0\n" * 2


@pytest.mark.parametrize("name", ["after_an_atomic", "after_a_vote"])
def test_a_lane_that_races_sees_what_later_lanes_did_earlier_in_the_code(run, capfd, name):
    assert [each.kind for each in run(name).findings] == ["race"]
    assert run(name, "fixed").ok and capfd.readouterr().out == "4\n" * 2


def test_allocations_that_a_wrapper_has_named_alike_have_their_own_findings(run):
    findings = run("one_name").findings
    assert [named_lines(each) for each in findings] == [{"first"}, {"second"}]
    assert findings[0].message == findings[1].message
    assert run("one_name", "fixed").ok


def test_a_hint_names_hips_calls(run):
    (finding,) = run("streams").findings
    assert "`hipEventRecord`" in finding.fix and "`hipStreamWaitEvent`" in finding.fix
    (finding,) = run("coarse_flag").findings
    assert finding.fix == "allocate it with `hipHostMallocCoherent`"


def test_a_stream_that_waits_for_a_value_that_never_comes_hangs(run):
    (finding,) = run("unmet_value").findings
    assert finding.kind == "hang" and "hipStreamWaitValue32" in str(finding)
    assert run("unmet_value", "fixed").ok


@slow
def test_a_systems_fence_covers_a_peers_coarse_memory_only_where_it_writes_back_the_cache(run, tmp_path):
    assert run("peer_data").ok
    radeon = runner(tmp_path, SOURCES / "rules.hip", "--offload-arch=gfx1100")
    assert [named_lines(each) for each in radeon("peer_data").findings] == [{"send", "receive"}]
    assert radeon("peer_data", "fixed").ok


def test_an_uncovered_call_and_an_unread_error_are_named(run):
    assert re.search(
        r"calls hipMemGetAllocationGranularity at \S*rules.hip:\d+, which", run("uncovered").limit
    )
    assert re.search(r"failed with hipErrorInvalidValue \(.+\), and the program never", run("rejected").limit)
    assert run("rejected", "fixed").ok


ANSWERS = """\
gfx90a 9.0, 64 lanes, 65536 shared, ballot 1
0 64 110 1024 65536 1
version 1, priorities 1 -1, block 1024, from C 0
flags 0x40000000, managed 3 1
hipHostMalloc(&more, 4, hipHostMallocCoherent | hipHostMallocNonCoherent): hipErrorInvalidValue
hipMalloc(&more, 1ull << 40): hipErrorOutOfMemory
out of memory
hipSetDevice(9): hipErrorInvalidDevice
hipStreamDestroy((hipStream_t)64): hipErrorInvalidHandle
GPU 1: out 105, common 8, hidden 64
GPU 0: out 127, common 18, hidden 64
graph 1028
hipModuleGetFunction(&function, module, "absent"): hipErrorNotFound
module 2056
"""


def test_a_program_of_several_sources_gets_hips_answers(tmp_path, capfd):
    (other := tmp_path / "other.cu").write_text(
        "#include <hip/hip_runtime.h>\n__device__ int elsewhere = 100;\n"
        "__device__ int doubled(int value) { return FACTOR * value; }\n"
    )
    (plain := tmp_path / "plain.c").write_text(
        "#include <hip/hip_runtime_api.h>\nint from_c(void) { int new; hipGetDevice(&new); return new; }\n"
    )
    scale = 'extern "C" __global__ void scale(int* x, int by) { x[__builtin_amdgcn_workitem_id_x()] *= by; }'
    (module := tmp_path / "module").write_bytes(HipBuild("gfx90a").bitcode(scale, "scale")[0])
    flags = (
        "--offload-arch=gfx906,gfx90a:xnack- -fgpu-rdc -std=c++20 -D FACTOR=2 -o app -lamdhip64 -lm".split()
    )
    run = run_in(tmp_path / "build", SOURCES / "calls.hip", other, plain, *flags)
    report = run(str(module))
    assert report.ok and capfd.readouterr().out.replace(" \n", "\n") == ANSWERS, report
    assert "hipModuleLoadData" in (limit := run(sys.executable).limit) and "load bitcode" in limit


def test_our_own_headers_compute_alike_on_both_sides_and_meet(tmp_path, capfd):
    run = runner(tmp_path, SOURCES / "headers.hip")
    report = run()
    assert report.ok, report
    assert capfd.readouterr().out.splitlines() == [
        "0.333251953 1.33300781 1.33300781 8.6640625 1 1.3359375 6",
        "0.333984375 1.3359375 1.3359375 8.6875 1 1.3359375 6",
        "191221 1 2 5",
        "2048 2050 -2050 -2048 65504 2 -3 3 1 0 1 1 5",
        "2 11 1 3 3 9",
    ]
    assert [each.kind for each in run("without the grid's sync").findings] == ["race"]


def verdict(tmp_path, source, *flags):
    report = run_in(tmp_path / str(len([*tmp_path.iterdir()])), source, *flags)()
    return {each.kind for each in report.findings} or report.ok


@slow
@pytest.mark.parametrize("name", sorted(path.stem for path in CASES.glob("*.hip")))
def test_a_case_is_found_and_its_twin_is_clean(tmp_path, capfd, name):
    source = CASES / f"{name}.hip"
    flag, kind = (re.findall(rf"// {key}: (.*)", source.read_text())[0] for key in ("Flags", "Finds"))
    assert verdict(tmp_path, source, flag, "-DFIXED") is True and capfd.readouterr().out == "ok\n"
    assert verdict(tmp_path, source, flag) == {kind}


@slow
@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.name)
def test_a_ballot_of_32_bits_is_right_only_on_32_lanes(tmp_path, chip):
    expected = True if chip.lanes == 32 else {"race"}
    assert verdict(tmp_path, CASES / "wave64_ballot.hip", f"--offload-arch={chip.name}") == expected


@pytest.mark.parametrize(
    ("words", "target", "arch"),
    [
        ("a.hip", None, "gfx942"),
        ("a.cu", "gfx1201", "gfx1201"),
        ("a.cpp --offload-arch gfx1030 --offload-arch=gfx942", None, "gfx1030"),
        ("-x hip a.cpp", None, "gfx942"),
        ("a.hip --amdgpu-target=gfx90a", "gfx950", "gfx950"),
        ("a.cu -I hip -o hip", None, "sm_90"),
    ],
)
def test_the_target_says_which_language_a_source_is(tmp_path, monkeypatch, words, target, arch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.hip", "a.cu", "a.cpp"):
        Path(name).touch()
    assert Recipe.parse(words.split(), target).arch == arch


@pytest.mark.parametrize(
    ("flags", "target", "words"),
    [
        ("--offload-arch=gfx906", None, "AMD targets gfx90a, .* not gfx906"),
        ("", "sm_90", "AMD targets gfx90a, .* not sm_90"),
        ("--genco", None, "--genco cannot be used"),
    ],
)
def test_a_build_that_cannot_be_checked_is_refused(flags, target, words):
    with pytest.raises(ValueError, match=words):
        Recipe.parse([str(SOURCES / "rules.hip"), *flags.split()], target)


@slow
def test_a_kernel_from_an_object_that_hipcc_built_is_refused_by_name(tmp_path):
    (part := tmp_path / "part.hip").write_text(
        "#include <hip/hip_runtime.h>\n__global__ void built() {}\nint main() { built<<<1, 1>>>(); }\n"
    )
    (bundle := tmp_path / "bundle").write_text("__CLANG_OFFLOAD_BUNDLE__" + "\0" * 64)
    (own := tmp_path / "own.hip").write_text("#include <hip/hip_runtime.h>\n")
    options = ["--offload-host-only", "-Xclang", "-fcuda-include-gpubinary", "-Xclang", str(bundle), "-c"]
    HipBuild().run([*options, str(part), "-o", str(tmp_path / "part.o")], tmp_path, part)
    assert (
        "`built` was built for HIP elsewhere" in run_in(tmp_path / "build", own, tmp_path / "part.o")().limit
    )


def test_a_program_that_hipcc_built_is_refused_with_advice(tmp_path):
    source = '__attribute__((section(".hip_fatbin"))) char code[] = "__CLANG_OFFLOAD_BUNDLE__"; int main() {}'
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "app"], input=source, text=True, check=True)
    with pytest.raises(ValueError, match="only machine code; give gpusync the sources"):
        run_binary([str(tmp_path / "app")], None, Settings(), Choices())
