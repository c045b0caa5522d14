"""A bare `gpusync check` runs the checks that pyproject.toml lists."""

import json
import subprocess
import sys

import pytest

from tests.support import slow

KERNELS = """
import gpusync as gs

@gs.kernel
def count(out, scope):
    gs.atomic_add(out, 0, 1, "relaxed", scope)
"""
DIES = "import os, signal\nos.kill({victim}, signal.SIGKILL)\n"
COUNT = """
[[tool.gpusync.checks]]
file = "my kernels.py"
grid = [2, 1]
block = 32
args = ["int32[1]", {scope}]
"""
CLEAN, RACY = COUNT.format(scope=4), COUNT.format(scope=2)
FATAL = '[[tool.gpusync.checks]]\nfile = "dies.py"\n'


@pytest.fixture
def check(tmp_path):
    def check(table, *words, victim="os.getpid()"):
        (tmp_path / "pyproject.toml").write_text(table, encoding="utf-8-sig", newline="\r\n")
        (tmp_path / "my kernels.py").write_text(KERNELS)
        (tmp_path / "dies.py").write_text(DIES.format(victim=victim))
        (tmp_path / "below").mkdir(exist_ok=True)
        command = [sys.executable, "-m", "gpusync", "check", *words]
        return subprocess.run(command, cwd=tmp_path / "below", capture_output=True, text=True, check=False)

    return check


def test_each_check_runs_for_each_target(check):
    done = check(CLEAN + 'targets = ["sm_90", "gfx942"]', "--json", "--seed", "5")
    assert done.returncode == 0, done.stderr
    launches = json.loads(done.stdout)["launches"]
    assert [(launch["target"], launch["seed"]) for launch in launches] == [("sm_90", 5), ("gfx942", 5)]


def test_a_worker_that_dies_is_reported_and_the_other_results_are_kept(check):
    done = check(FATAL + RACY, "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert [finding["kind"] for finding in report["findings"]] == ["race"]
    assert "dies.py` gave no result: its worker died of signal 9" in report["limit"]
    assert check(FATAL + CLEAN).returncode == 3


def test_a_refused_check_shows_why(check):
    done = check(CLEAN + 'kernel = "absent"' + CLEAN)
    assert done.returncode == 2
    assert "absent" in done.stderr
    assert "count[2, 32] on sm_90" in done.stdout


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "lists no checks"),
        (CLEAN + "blocks = 2", "check 1 has the unknown key 'blocks'"),
        (CLEAN + 'seed = "one"', "check 1 needs a number for seed"),
        (CLEAN + FATAL.replace("dies", "gone"), "check 2 names gone.py, which is no file"),
        ("[tool.gpusync\n", "line 1"),
    ],
)
def test_a_bad_table(check, table, message):
    done = check(table)
    assert done.returncode == 2
    assert message in done.stderr


@slow
def test_on_a_dask_cluster_that_loses_a_worker(check):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"allowed_failures": 0}}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, silence_logs=100, **options) as cluster:
        words = "--json", "--jobs", "1", "--scheduler", cluster.scheduler_address
        done = check(RACY + FATAL + CLEAN, *words, victim="os.getppid()")
    report = json.loads(done.stdout)
    assert [finding["kind"] for finding in report["findings"]] == ["race"]
    assert len(report["launches"]) == 2
    assert "dies.py` gave no result: its worker died" in report["limit"]
