"""The driver API and cuBLAS give what they do on a GPU, and their work is checked with all the rest."""

import subprocess

import pytest

from gpusync.loading.compilers.nvcc import Build, find_nvcc
from tests.programs.test_agents import runner
from tests.support import slow

FAULTS = {
    "result": ("race", "a write by `cublasSgemm` and the read by kernel `copy` of `c[0]`"),
    "operand": ("race", "the write by kernel `copy` and a read by `cublasSgemm` of `copied["),
    "padding": ("race", "of `c[3]`"),
    "graph": ("race", "a write by `cublasSgemm`"),
    "overrun": (
        "bounds",
        "for its operand C, writes 284 bytes, starting at `c[0]`, which runs outside",
    ),
    "host_pointer": ("bounds", "`cublasSgemm`, for its operand A, reads 256 bytes at 0x"),
    "driver_streams": ("race", "a write by a memset and the read by kernel `copy`"),
}
RACY = """extern "C" __global__ void copy(float* to, float* from) {
  to[threadIdx.x / 2] = threadIdx.x;
}
"""


@pytest.fixture(scope="module")
def folder(sources):
    return sources / "libraries"


@pytest.fixture(scope="module")
def run(folder, tmp_path_factory):
    return runner(tmp_path_factory.mktemp("libraries"), folder / "main.cpp", "-lcuda", "-lcublas")


@pytest.mark.parametrize("part", ["driver", "cublas"])
def test_results_and_error_codes(run, folder, capfd, part):
    report = run(part, gpus=1)
    assert capfd.readouterr().out.splitlines() == (folder / f"{part}.txt").read_text().splitlines()
    assert not report.findings, report
    assert report.limit == {"driver": "", "cublas": "the program launched no kernel"}[part]


@pytest.mark.parametrize("part", ["driver", "cublas"])
def test_a_gpu_prints_the_same(gpu, folder, tmp_path, part):
    if gpu.platform != "cuda":
        pytest.skip("needs an NVIDIA GPU")
    from cuda import pathfinder

    linked = ["--no-as-needed"]
    for name in ("cuda", "cublasLt", "cublas") if part == "cublas" else ("cuda",):
        try:
            library = pathfinder.load_nvidia_dynamic_lib(name).abs_path
        except pathfinder.DynamicLibNotFoundError:
            pytest.skip(f"needs lib{name}")
        linked += [library, f"-rpath={library.rpartition('/')[0]}"]
    words = [
        str(folder / "main.cpp"),
        f"-DONLY_{part.upper()}",
        "-cudadevrt=none",
        f"-Xlinker={','.join(linked)}",
    ]
    Build("sm_75").run([*words, "-o", str(tmp_path / "program")], tmp_path, "the program")
    printed = subprocess.run([tmp_path / "program", part], capture_output=True, text=True).stdout
    lines = [line for line in printed.splitlines() if "** On entry to" not in line]
    # A GPU may give a freed address out again, and cuBLAS 13 takes two arguments that its manual forbids.
    unpromised = (
        "cuMemGetAddressRange(nullptr, nullptr, (CUdeviceptr)from_runtime)",
        "LD, x, 0, &ONE, x, 1)",
        "Workspace_v2(handle, x + 4",
    )
    pairs = zip(lines, (folder / f"{part}.txt").read_text().splitlines(), strict=True)
    assert not [(got, ours) for got, ours in pairs if got != ours and not any(map(ours.count, unpromised))]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_and_its_twin_is_clean(run, capfd, name):
    kind, words = FAULTS[name]
    (finding,) = run(name).findings
    assert finding.kind == kind and words in finding.message
    capfd.readouterr()
    report = run(name, "fixed")
    assert report.ok, report
    assert capfd.readouterr().out == "8\n"


def test_a_hint_names_the_calls_of_the_api_in_use(run):
    assert "`cuStreamWaitEvent`" in run("driver_streams").findings[0].fix


@pytest.mark.parametrize(
    "name, words",
    [
        ("unread_error", "failed with CUDA_ERROR_INVALID_VALUE (a block of "),
        ("two_contexts", "another context of that GPU has work"),
        ("virtual_memory", "calls cuMemAddressReserve at"),
        ("asum", "calls cublasSasum at"),
    ],
)
def test_what_cannot_be_judged_is_named(run, name, words):
    assert words in run(name).limit


def test_contexts_may_take_turns(run):
    assert run("two_contexts", "fixed").ok


@slow
@pytest.mark.parametrize(
    "flags, limit",
    [
        ("-ptx", ""),
        ("-fatbin", ""),
        ("-cubin", "is given machine code; load PTX"),
        ("-fatbin -code=sm_90", "a fat binary with no PTX for sm_90; add a virtual architecture"),
    ],
)
def test_a_module_from_a_file(run, tmp_path, flags, limit):
    source, image = tmp_path / "copy.cu", tmp_path / "image"
    source.write_text(RACY)
    architecture = "-arch=compute_90" if "-code" in flags else "-arch=sm_90"
    subprocess.run([find_nvcc(), architecture, "-lineinfo", *flags.split(), source, "-o", image], check=True)
    report = run("file", str(image))
    assert limit in report.limit
    lines = [(at.file, at.line) for finding in report.findings for at in finding.locations[:1]]
    assert lines == ([] if limit else [(str(source), 2)])
