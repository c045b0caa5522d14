"""Kernels that overlap, several GPUs and the host's threads are all judged by the one detector."""

import signal
import subprocess

import pytest

from gpusync.checker.settings import Settings
from gpusync.programs.choices import Choices
from gpusync.programs.device.execution import launches
from gpusync.programs.process.building import build
from gpusync.programs.process.recipes import Recipe
from gpusync.programs.runner import covered, run_built
from tests.programs.test_faults import named_lines
from tests.support import slow

FAULTS = {
    "later_stream": ("hang", {"await"}),
    "host_only_waits": ("hang", {"await"}),
    "host_only_queries": ("hang", {"await"}),
    "host_only_polls": ("hang", {"await"}),
    "joined_too_soon": ("hang", {"await"}),
    "awaits_callback": ("hang", {"await"}),
    "nobody_signals": ("hang", {"host poll"}),
    "device_fence_for_host": ("race", {"publish", "read after acquire"}),
    "host_fence": ("race", {"publish", "read after fence"}),
    "looks_once": ("race", {"publish", "read after one look"}),
    "host_release": ("race", {"host data", "consume"}),
    "ping_pong": ("race", {"ping", "echo"}),
    "launch_after_flag": ("race", {"publish", "use"}),
    "host_atomic": ("race", {"count", "host count"}),
    "registered": ("race", {"publish", "registered read"}),
    "memcpy": ("race", {"fill", "memcpy"}),
    "other_thread_waited": ("race", {"fill", "use"}),
    "thread_fills": ("race", {"thread write", "use"}),
    "callback": ("race", {"fill", "read after callback"}),
    "callback_writes": ("race", {"callback write", "use"}),
    "two_gpus": ("race", {"publish", "consume"}),
    "two_gpu_atomics": ("race", {"count"}),
    "far_apart": ("race", {"fill", "use"}),
    "graph_and_stream": ("race", {"fill", "use"}),
    "library_writes": ("assert", {"expect"}),
    "waived": ("race", {"fill", "use"}),
}
FIXES = {
    "device_fence_for_host": "`__threadfence_system()` in place of `__threadfence()`",
    "host_fence": "__ATOMIC_ACQUIRE",
    "host_release": "__ATOMIC_RELEASE",
    "ping_pong": "`__ATOMIC_RELEASE` in place of `__ATOMIC_RELAXED`",
    "launch_after_flag": "`__ATOMIC_ACQUIRE` in place of `__ATOMIC_RELAXED`",
    "host_atomic": "`atomicAdd_system` in place of `atomicAdd`",
    "two_gpus": "`__threadfence_system()` in place of `__threadfence()`",
    "two_gpu_atomics": "`atomicAdd_system` in place of `atomicAdd`",
}


def runner(folder, *words):
    built = build(Recipe.parse([*map(str, words)]), covered(), folder)
    return lambda *arguments, seed=0, **choices: (
        run_built(built, ["program", *arguments], Settings(seed=seed), Choices(**choices)).report
    )


@pytest.fixture(scope="module")
def run(sources, tmp_path_factory):
    return runner(tmp_path_factory.mktemp("agents"), sources / "agents.cu")


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_and_its_twin_is_clean(run, name):
    report = run(name)
    assert [(each.kind, named_lines(each)) for each in report.findings] == [FAULTS[name]], report
    if name in FIXES:
        assert report.findings[0].verified and FIXES[name] in report.findings[0].fix, report
    twin = run(name, "fixed")
    assert twin.ok, twin


@pytest.mark.parametrize(
    "name", ["host_gives_up", "kernel_gives_up", "busy_kernel", "callback_after_timeout"]
)
def test_a_wait_that_one_side_ends_is_no_hang(run, name):
    report = run(name)
    assert report.ok, report


def test_a_fault_hides_none_in_other_work(run):
    findings = run("three_faults").findings
    assert sorted((each.kind, *named_lines(each)) for each in findings) == [
        ("bounds", "overrun"),
        ("race", "add"),
        ("race", "fill"),
    ]
    assert all("`spare[i][0]`" in each.message for each in findings if each.kind == "race")


def test_a_failed_assert_ends_the_kernels_that_wait_and_the_program_hears_of_it(run):
    report = run("fails_while_awaited")
    assert [each.kind for each in report.findings] == ["assert"]
    assert report.limit == "the program exited with status 7"


def test_a_kernel_that_waits_for_a_crashed_host_is_no_finding(run):
    report = run("crashes_while_awaited")
    assert not report.findings and "crashed" in report.limit, report


def test_an_interrupted_run_reports_a_race_among_work_that_was_not_waited_for(run):
    # A background job ignores SIGINT, so another signal stands in for Ctrl-C.
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        report = run("interrupted")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert [named_lines(each) for each in report.findings] == [{"fill", "use"}]
    assert report.limit == "the run was interrupted"


def test_a_hint_names_calls_that_an_event_can_follow(run, sources):
    lines = (sources / "agents.cu").read_text().splitlines()
    for name, call in [("graph_and_stream", "// graph launch"), ("callback_writes", "// callback write")]:
        line = next(number for number, text in enumerate(lines, 1) if text.endswith(call))
        assert f"agents.cu:{line} with `cudaEventRecord`" in run(name).findings[0].fix


@slow
def test_a_timer_may_end_a_kernels_wait(tmp_path):
    (source := tmp_path / "timer.cu").write_text(
        """#include <csignal>
        #include <unistd.h>
        volatile int* flag;
        __global__ void await(volatile int* flag) { while (!*flag) {} }
        int main() {
          cudaMallocHost((void**)&flag, 4);
          *flag = 0;
          signal(SIGALRM, [](int) { *flag = 1; });
          await<<<1, 1>>>(flag);
          alarm(3);
          return cudaDeviceSynchronize();
        }"""
    )
    report = runner(tmp_path, source)()
    assert report.ok, report


@pytest.fixture(scope="module")
def run_unseen(sources, tmp_path_factory):
    """The same program, with a second file that was compiled elsewhere."""
    folder = tmp_path_factory.mktemp("unseen")
    subprocess.run(
        ["g++", "-c", "-g", "-O1", sources / "prebuilt.cpp", "-o", folder / "prebuilt.o"], check=True
    )
    (folder / "build").mkdir()
    return runner(folder / "build", sources / "agents.cu", folder / "prebuilt.o", "-DPREBUILT")


@pytest.mark.parametrize("name", ["prebuilt_flag", "other_thread_waited", "host_fence"])
def test_what_unseen_code_could_order_is_no_race_and_the_report_says_so(run_unseen, name):
    report = run_unseen(name, "fixed" * (name == "other_thread_waited"))
    assert report.ok and "prebuilt.o was compiled elsewhere" in "".join(report.notes), report


def test_an_access_by_unseen_code_is_caught_by_its_page(run_unseen):
    report = run_unseen("prebuilt_read")
    assert [named_lines(each) for each in report.findings] == [{"fill", "prebuilt read"}], report
    assert run_unseen("prebuilt_read", "fixed").ok


def test_a_pinned_buffer_that_is_filled_again_hides_no_fault_between_two_streams(run_unseen):
    report = run_unseen("refill")
    assert [named_lines(each) for each in report.findings] == [{"send", "receive"}], report
    for name in ("refill", "refill_in_place"):
        report = run_unseen(name, "fixed")
        assert report.ok and launches._UNSEEN_WRITES not in report.notes, report
