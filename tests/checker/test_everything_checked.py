"""Exit status 0 means that every kernel that ran was checked: in any thread, process or library."""

import importlib.util
import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

import gpusync as gs
from gpusync.checker import diversion
from gpusync.checker.checks import Checks, StopAt
from gpusync.checker.settings import Settings
from gpusync.supervision import supervision

pytestmark = pytest.mark.gpusync_unchecked

HEAD = """
import atexit, multiprocessing, os, subprocess, sys, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import numpy as np
import gpusync as gs

@gs.kernel
def count(out):
    out[0] += 1

def launch(blocks, after=0):
    time.sleep(after)
    count[blocks, 1](out := np.zeros(1, np.int32))
    return out[0]

def in_process(method, blocks):
    child = multiprocessing.get_context(method).Process(target=launch, args=(blocks,))
    child.start()
    child.join()

def python(blocks):
    own = {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen([sys.executable, "-c", f"import work; work.launch({blocks})"], env=own)
"""


def started(folder, name, text, *words, **variables):
    (folder / "work.py").write_text(HEAD)
    (folder / name).write_text(f"from work import *\n{text}")
    return subprocess.Popen(
        [sys.executable, "-m", *words, name],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def checking(folder, text):
    return started(folder, "script.py", text, "gpusync", "check", "--json")


def outcome(process):
    output, errors = process.communicate(timeout=120)
    assert output, errors
    return process.returncode, json.loads(output)


def suite(folder, text, *options, **variables):
    plugin = "-p", "gpusync.pytest_plugin", "--disable-plugin-autoload", "--gpusync-check"
    process = started(
        folder, "test_it.py", f"import pytest\n{text}", "pytest", *plugin, *options, **variables
    )
    output = "".join(process.communicate(timeout=120))
    return process.returncode, output


def test_a_script_is_checked_in_every_process_and_thread(tmp_path):
    """Each way of launching has a grid of its own, which must be in the report just once."""
    script = """
if __name__ == "__main__":
    launch(1)
    for blocks, method in enumerate(["fork", "spawn", "forkserver"], 2):
        in_process(method, blocks)
    if not os.fork():
        launch(5, after=0.2)
        sys.exit()
    python(6)
    atexit.register(launch, 7)
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    processes.submit(launch, 8, 0.2)
    threads = ThreadPoolExecutor()
    threads.submit(launch, 9, 0.2)
    threading.Thread(target=lambda: (threading.main_thread().join(), launch(10))).start()
    sys.exit()
"""
    status, report = outcome(checking(tmp_path, script))
    assert sorted(launch["grid"][0] for launch in report["launches"]) == list(range(1, 11))
    assert (status, len(report["findings"]), report["limit"]) == (1, 1, "")


def test_clean_launches_in_a_pool_take_effect_and_os_exit_keeps_the_report(tmp_path):
    script = """
launch(1)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(launch, [1, 1]) == [1, 1]
threading.Timer(600, print).start()
os._exit(0)
"""
    status, report = outcome(checking(tmp_path, script))
    assert (status, len(report["launches"])) == (0, 3)


def test_sigterm_gives_the_findings_so_far_and_ends_the_children(tmp_path):
    script = """
launch(2)
threading.Timer(600, print).start()
multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,)).start()
print("ready", flush=True)
time.sleep(600)
"""
    process = checking(tmp_path, script)
    assert "ready\n" in process.stderr
    process.terminate()
    status, report = outcome(process)  # The pipes stay open for as long as the child lives.
    assert (status, report["limit"]) == (1, "stopped by SIGTERM")


def test_a_test_answers_for_its_processes_and_the_run_for_late_threads(tmp_path):
    tests = """
@pytest.fixture(scope="module")
def pool():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        yield pool
@pytest.mark.gpusync_unchecked
def test_left_out(pool):
    pool.apply(launch, [2])
def test_clean(pool):
    assert pool.apply(launch, [1]) == 1
def test_racy_pool(pool):
    pool.apply(launch, [2])
def test_racy_subprocess():
    python(2).wait()
"""
    status, output = suite(tmp_path, tests)
    assert status == 1 and "launches checked: 3; 1 finding" in output, output
    assert re.findall(r"FAILED \S+::(\w+)", output) == ["test_racy_pool", "test_racy_subprocess"]

    status, output = suite(tmp_path, "def test_late():\n    threading.Timer(0.5, launch, [2]).start()")
    assert status == 1 and "1 passed" in output and "outside any test" in output, output


def test_a_run_that_launches_nothing_says_so_and_passes(tmp_path):
    status, output = suite(tmp_path, "def test_nothing():\n    pass")
    assert status == 0 and "no kernel was launched" in output, output


@pytest.mark.parametrize(("body", "expected"), [("pytest.skip()", 1), ("launch(1)", 0)])
def test_with_a_cpu_build_of_torch_a_run_must_launch_a_kernel(tmp_path, body, expected):
    (tmp_path / "torch.py").write_text("class Tensor: pass\nclass version:\n    cuda = None")
    status, output = suite(tmp_path, f"import torch\ndef test_it():\n    {body}")
    assert (status, "torch is not a CUDA build" in output) == (expected, bool(expected)), output


def test_an_unknown_target_is_a_usage_error(tmp_path):
    status, output = suite(tmp_path, "", "--gpusync-target=h100")
    assert status == pytest.ExitCode.USAGE_ERROR and "no GPU target 'h100'" in output, output


@pytest.mark.skipif(not all(map(importlib.util.find_spec, ["triton", "numba_cuda"])), reason="needs both")
def test_a_run_fails_if_an_interpreter_or_a_simulator_ran_a_kernel(tmp_path):
    """The simulator runs in a child that never asks for gpusync."""
    tests = """
import triton, triton.language as tl
@triton.jit
def interpreted():
    tl.program_id(0)
SIMULATED = "from numba import cuda\\ndef simulated(): pass\\ncuda.jit(simulated)[2, 1]()"
def test_triton():
    interpreted[(2,)]()
@pytest.mark.xfail
def test_numba():
    subprocess.run([sys.executable, "-c", SIMULATED], check=True)
@pytest.mark.gpusync_unchecked
def test_left_out():
    interpreted[(2,)]()
"""
    status, output = suite(tmp_path, tests, TRITON_INTERPRET="1", NUMBA_ENABLE_CUDASIM="1")
    assert status == 1 and "1 failed, 1 passed, 1 xfailed" in output, output
    assert "interpreted ran unchecked, in Triton's interpreter" in output
    assert "simulated ran unchecked, in Numba's simulator" in output
    assert "tests: 2 inconclusive, 1 left out" in output


@gs.kernel
def wait_for(flag):
    while not gs.atomic_load(flag, 0):
        pass


def test_a_child_that_dies_in_a_launch_is_never_clean(monkeypatch):
    watch = supervision.Supervision(Checks(StopAt.FINDING), Settings(), follow_device=True)
    if not (child := os.fork()):
        monkeypatch.setattr(diversion.Diversion, "launch", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        try:
            wait_for[1, 1](np.ones(1, np.int32))
        finally:
            os._exit(1)
    os.waitpid(child, 0)
    watch.close()
    assert watch.checks.report.limit.endswith("in the middle of a launch of wait_for")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_wait_for_memory_that_another_process_can_write_is_no_hang(tmp_path, monkeypatch):
    monkeypatch.setattr(diversion, "PATIENCE", 0.3)
    shared, private = np.memmap(tmp_path / "flag", np.int32, "w+", shape=1), np.zeros(1, np.int32)
    for flag, kinds in (shared, []), (private, ["hang"]):
        with pytest.raises(gs.CheckError) as raised, gs.checking():
            wait_for[1, 1](flag)
        assert [finding.kind for finding in raised.value.report.findings] == kinds
