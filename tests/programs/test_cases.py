"""Small programs, each with one fault that passes on a GPU, are judged right."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.programs.test_agents import runner
from tests.support import slow

FOLDER = Path(__file__).parent / "cases"
CASES = {
    "dependent_launch_no_wait": "cudaGridDependencySynchronize()",
    "host_poll_no_acquire": "__atomic_load_n(",
    "peer_volatile_handshake": "__threadfence_system()",
}


@pytest.mark.parametrize("name", CASES)
@slow
def test_a_case_is_found_and_its_fix_cures_it_as_text(tmp_path, monkeypatch, capfd, name):
    source = Path(shutil.copy(FOLDER / f"{name}.cu", tmp_path))
    flags = re.findall(r"// Flags: (.*)", source.read_text())[0].split()
    monkeypatch.chdir(tmp_path)

    def check(folder, *more):
        (tmp_path / folder).mkdir()
        report = runner(tmp_path / folder, source, *flags, *more)()
        assert capfd.readouterr().out == "ok\n"
        return report

    (finding,) = check("faulty").findings
    assert finding.kind == "race" and finding.verified and CASES[name] in finding.diff, finding
    assert ("host code" in finding.caveat) if name.startswith("host") else not finding.caveat, finding
    assert check("twin", "-DFIXED").ok
    subprocess.run(["patch", "-s", "-p0"], input=finding.diff, text=True, check=True)
    assert check("patched").ok


@pytest.mark.parametrize("flags, races", [("", 1), ("-DFENCE", 1), ("-DFENCE -DFIXED", 0)])
def test_a_fence_and_a_counter_do_not_order_two_streams(tmp_path, flags, races):
    report = runner(tmp_path, FOLDER / "streams_and_a_counter.cu", *flags.split())()
    assert [each.kind for each in report.findings] == ["race"] * races and not report.limit


def test_kernels_in_two_streams_meet(tmp_path):
    assert runner(tmp_path, FOLDER / "two_ranks.cu")().ok


def test_each_access_by_the_host_is_judged_and_not_each_page(tmp_path):
    run = runner(tmp_path, FOLDER / "run_misses.cu")
    (finding,) = run("host", "0").findings
    assert finding.message.endswith("the host's read of `x[0]`")
    assert run("streams", "300").ok


def test_calls_that_promise_no_order_give_none(tmp_path, capfd):
    run = runner(tmp_path, FOLDER / "runtime_rules.cu")
    for name in ("control", "elapsed", "query", "memset"):
        (finding,) = run(name).findings
        assert finding.message.endswith("the host's read of `m[31]`"), name
    for name in ("control2", "pageable", "hostfunc"):
        (finding,) = run(name).findings
        assert finding.message.endswith("the read by kernel `use` of `d[0]`"), name
    assert run("nodes").ok
    capfd.readouterr()
    assert run("capture").ok and "cudaSuccess" not in capfd.readouterr().out
    assert run("props", multiprocessors=3).ok and " SMs 3 " in capfd.readouterr().out


@pytest.mark.parametrize(
    "name",
    ["volatile_partials", *(pytest.param(name, marks=slow) for name in ("atomic_totals", "message_test"))],
)
def test_volatile_or_atomic_data_needs_its_fences_with_no_assert(tmp_path, name):
    for flags, kinds in ([], ["race"]), (["-DFIXED"], []):
        (folder := tmp_path / str(len(flags))).mkdir()
        report = runner(folder, FOLDER / f"{name}.cu", *flags)()
        assert [each.kind for each in report.findings] == kinds and not report.limit


@pytest.mark.parametrize("name", ["quiet_best_so_far", "quiet_packed_look_back"])
def test_a_program_that_is_relaxed_on_purpose_is_clean(tmp_path, name):
    assert runner(tmp_path, FOLDER / f"{name}.cu")().ok


PIPELINES = {
    "bulk_reload_no_proxy_fence": "add `fence.proxy.async.shared::cta` before line 43",
    "expect_tx_short_of_box": "expect 512 bytes at expect_tx_short_of_box.cu:33, and not 256",
    "peer_copy_never_awaited": "add a wait on `b_ready` for parity 0 before line 39",
    "remote_arrive_block_scope": "give the arrival on line 29 `.release.cluster`",
    "tensor_memory_released_early": "add `tcgen05.wait::ld.sync.aligned` before",
    "tensor_store_no_proxy_fence": "add `fence.proxy.async.shared::cta` before line 18",
    "wgmma_operand_overwritten": "add `__syncthreads()` after line 27",
}


def run_in(folder, source, *flags):
    folder.mkdir()
    return runner(folder, source, *flags)()


@slow
@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipelines_fault_is_found_and_cured(tmp_path, monkeypatch, capfd, name):
    source = Path(shutil.copy(FOLDER / f"{name}.cu", tmp_path))
    flags, kind = (re.findall(rf"// {key}: (.*)", source.read_text())[0] for key in ("Flags", "Finds"))
    monkeypatch.chdir(tmp_path)
    twin = run_in(tmp_path / "twin", source, *flags.split(), "-DFIXED")
    assert twin.ok and capfd.readouterr().out == "ok\n", twin
    (finding,) = run_in(tmp_path / "faulty", source, *flags.split()).findings
    assert finding.kind == kind and PIPELINES[name] in finding.fix, finding
    assert finding.verified == finding.fix.startswith("add")
    if finding.verified:
        subprocess.run(["patch", "-s", "-p0"], input=finding.diff, text=True, check=True)
        capfd.readouterr()
        assert run_in(tmp_path / "patched", source, *flags.split()).ok and capfd.readouterr().out == "ok\n"
