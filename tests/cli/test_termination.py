"""SIGTERM and Ctrl-C keep what has been found, and leave no process behind."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from typer.testing import CliRunner

import gpusync as gs
from gpusync.checker.checks import Checks, StopAt
from gpusync.checker.fixes import verification
from gpusync.checker.inspection import Inspection
from gpusync.checker.settings import Settings
from gpusync.cli.main import app
from gpusync.litmus import verdict
from tests.litmus.support import text
from tests.support import slow

psutil = pytest.importorskip("psutil")
pytestmark = pytest.mark.gpusync_unchecked

WORK = """
import pathlib, subprocess, time
import numpy as np
import gpusync as gs

@gs.kernel
def count(out):
    out[0] += 1

def race():
    count[2, 1](np.zeros(1, np.int32))

def linger():
    subprocess.Popen(["sh", "-c", "sleep 600 & wait"], start_new_session=True)
    pathlib.Path("ready").touch()
    time.sleep(600)
"""
SCRIPT = "from work import *\nrace()\nlinger()\n"


@gs.kernel
def count(out):
    out[0] += 1


@pytest.fixture
def interrupted(tmp_path):
    """Run a command until it makes the file `ready`. Then signal it alone, and give its status and output."""
    (tmp_path / "work.py").write_text(WORK)
    family = []

    def interrupted(files, *words, signals=(signal.SIGTERM,)):
        for name, contents in files.items():
            (tmp_path / name).write_text(contents)
        process = subprocess.Popen(
            [sys.executable, "-m", *words],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdout=subprocess.PIPE,
            text=True,
            # A background job ignores SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        family.append(psutil.Process(process.pid))
        while not (tmp_path / "ready").exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.02)
        family.extend(family[0].children(recursive=True))
        for each in signals:
            process.send_signal(each)
            time.sleep(0.01)
        output = process.communicate(timeout=30)[0]
        deadline = time.monotonic() + 10
        while (left := list(filter(is_running, family))) and time.monotonic() < deadline:
            time.sleep(0.02)
        assert not left
        return process.returncode, output

    yield interrupted
    for process in filter(is_running, family):
        process.kill()


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("signals", "why"),
    [([signal.SIGTERM] * 2, "SIGTERM"), pytest.param([signal.SIGINT], "Ctrl-C", marks=slow)],
)
def test_a_project_reports_what_its_running_checks_have_found(interrupted, signals, why):
    files = {"pyproject.toml": '[[tool.gpusync.checks]]\nfile = "script.py"\n' * 3, "script.py": SCRIPT}
    status, output = interrupted(files, "gpusync", "check", "--json", "--jobs", "1", signals=signals)
    report = json.loads(output)
    assert (status, [finding["kind"] for finding in report["findings"]]) == (1, ["race"])
    assert f"stopped by {why}" in report["limit"] and "2 of 3 checks gave no result" in report["limit"]


@pytest.mark.parametrize("options", [(), pytest.param(("-p", "xdist", "-n", "1"), marks=slow)])
def test_pytest_sums_up_and_writes_its_sarif(interrupted, tmp_path, options):
    tests = "from work import *\ndef test_race(): race()\ndef test_long(): linger()\n"
    words = "-p", "gpusync.pytest_plugin", "--disable-plugin-autoload", "--gpusync-check", *options
    status, output = interrupted({"test_it.py": tests}, "pytest", *words, "--gpusync-sarif", "out.sarif")
    assert status == pytest.ExitCode.INTERRUPTED and "stopped by SIGTERM" in output
    [run] = json.loads((tmp_path / "out.sarif").read_text())["runs"]
    assert (len(run["results"]), run["invocations"][0]["executionSuccessful"]) == (1, False)


@slow
@pytest.mark.parametrize(
    "ending",
    [
        "try:\n    linger()\nexcept KeyboardInterrupt:\n    pass",
        "class Slow:\n    def __del__(self):\n        linger()\nSlow()\ntime.sleep(600)",
        "subprocess.Popen(['sh', '-c', 'trap \"\" TERM; touch ready; sleep 600']).wait()",
    ],
    ids=["caught", "in a finalizer", "ignored by a child"],
)
def test_sigterm_is_not_lost(interrupted, ending):
    script = f"from work import *\ncount[1, 1](np.zeros(1, np.int32))\n{ending}"
    status, output = interrupted({"script.py": script}, "gpusync", "check", "--json", "script.py")
    assert (status, json.loads(output)["limit"]) == (3, "stopped by SIGTERM")


@slow
def test_tune_shows_the_findings_so_far(interrupted):
    assert interrupted({"script.py": SCRIPT}, "gpusync", "tune", "script.py")[0] == 1


@slow
def test_a_command_under_run_is_ended_with_all_that_it_started(interrupted):
    words = "gpusync", "run", "--json", sys.executable, "script.py"
    status, output = interrupted({"script.py": SCRIPT}, *words)
    assert (status, len(json.loads(output)["findings"])) == (1, 1)


@slow
def test_sigterm_reaches_a_check_on_the_simulated_gpu(interrupted):
    pytest.importorskip("cupy")
    script = """
import cupy, pathlib
code = 'extern "C" __global__ void k(unsigned* x, long n) { for (long i = 0; i < n; i++) atomicAdd(x, 1); }'
kernel, x = cupy.RawKernel(code, "k"), cupy.zeros(1, cupy.uint32)
kernel((1,), (1,), (x, 1)), x.get()
pathlib.Path("ready").touch()
kernel((1,), (1,), (x, 2 * 10**9)), x.get()
"""
    # Signal 0 does nothing, which gives the long launch time to begin.
    signals = *[0] * 50, signal.SIGTERM
    status, output = interrupted(
        {"script.py": script}, "gpusync", "check", "--json", "script.py", signals=signals
    )
    assert status == 3 and "stopped by SIGTERM" in json.loads(output)["limit"]


def stop(*_):
    raise KeyboardInterrupt


def test_a_fault_is_kept_if_the_search_for_its_fix_is_interrupted(monkeypatch):
    monkeypatch.setattr(verification, "diagnose", stop)
    checks = Checks(StopAt.FAILURE)
    with pytest.raises(KeyboardInterrupt):
        checks.judge(Inspection(count[2, 1].plan(np.zeros(1, np.int32)), Settings()))
    assert [(each.kind, each.verified) for each in checks.report.findings] == [("race", False)]


def test_litmus_writes_the_verdicts_that_it_has(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / f"{name}.litmus").write_text(text("st.weak x, 1", exists="x == 1"))
    turns = iter([verdict.decide, stop])
    monkeypatch.setattr(verdict, "decide", lambda *arguments: next(turns)(*arguments))
    result = CliRunner().invoke(app, ["litmus", str(tmp_path), "--json"])
    assert (result.exit_code, [entry["holds"] for entry in json.loads(result.stdout)]) == (3, [True])
