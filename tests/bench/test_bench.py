"""The benchmark's reports, and that each of its kernels computes what it claims. Nothing here is timed."""

import json
import math
import subprocess

import pytest
from typer.testing import CliRunner

import gpusync as gs
from benchmarks import algorithms, calls
from benchmarks.contenders import PEERS as PEER_FILES
from gpusync.bench import barrier, costs, cpu, fences, handover, match, render, runner, timing
from gpusync.bench.processes import Script
from gpusync.bench.suite import Ours, Setting, Suite, expect
from gpusync.cli.main import app
from tests.support import NVCC, needs_nvcc, slow

PEERS = """
import math

def steady(timer, n):
    print("some chatter")
    return math.nan if n == 2 else 6e-6 * n

def wrong(timer, n):
    assert n == 0, "a wrong answer"
"""


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs the command on a made-up suite, with the peers named."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "peers.py").write_text(PEERS)

    def bench(*options, ours=lambda setting, n: 2e-6 * n, peers=()):
        cases = {"one": (1,), "two": (2,)}
        suite = Suite("toy", "A toy", lambda device: cases, (Ours(ours), *peers), runs_on="any")
        monkeypatch.setattr(runner, "INSTALLED", (suite,))
        return CliRunner().invoke(app, ["bench", "toy", *options])

    return bench


def test_a_peer_is_shown_with_the_speedup_and_a_missing_one_as_absent(bench, tmp_path):
    peers = (
        Script("steady", "peers.py", "steady"),
        Script("uninstalled", "peers.py", "steady", needs=("no_such_package",)),
    )
    done = bench("--json", "--plot", str(tmp_path / "plot.svg"), peers=peers)
    assert done.exit_code == 0
    (result,) = json.loads(done.stdout)
    assert result["seconds"] == {"one": {"gpusync": 2e-6, "steady": 6e-6}, "two": {"gpusync": 4e-6}}
    assert result["absent"] == {"uninstalled": "needs the Python package no_such_package"}
    assert "6.00 µs (3.00x)" in done.stderr
    assert "steady" in (tmp_path / "plot.svg").read_text()


def test_a_wrong_result_is_reported_in_place_of_its_time(bench):
    done = bench("--json", ours=lambda setting, n: expect(n, 0), peers=[Script("bad", "peers.py", "wrong")])
    assert done.exit_code == 1
    (result,) = json.loads(done.stdout)
    assert result["seconds"] == {"one": {}, "two": {}}
    assert result["failed"]["gpusync"] == "computed 1, not 0"
    assert "a wrong answer" in result["failed"]["bad"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["fence"], "there is no benchmark 'fence'"),
        (["fences", "--device", "cpu"], "'fences' needs a GPU"),
        (["--checkout", "/"], "/ is no checkout of this release of gpusync"),
        (["--device", "tpu"], "'tpu' is no device"),
        (["cpu", "--plot", "plot.txt"], "--plot takes a .png"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(options, message):
    done = CliRunner().invoke(app, ["bench", *options], env={"COLUMNS": "300"})
    assert done.exit_code == 2
    assert message in done.output


def test_a_checkout_adds_the_peers_and_the_suites_that_need_its_files():
    host = gs.devices()[-1]
    names = [
        {suite.name: [each.name for each in suite.contenders] for suite in runner.choose([], host, checkout)}
        for checkout in (None, runner.own_checkout())
    ]
    assert [each["check"] for each in names] == [["gpusync"], ["gpusync", "Oclgrind"]]
    assert ["programs" in each for each in names] == [False, True]
    with pytest.raises(ValueError, match="give --checkout for more"):
        runner.choose(["programs"], host, None)


@pytest.mark.parametrize(("seconds", "text"), [(1.1e-8, "11.0 ns"), (1.3e-6, "1,300 ns"), (0.035, "35.0 ms")])
def test_durations_keep_three_digits(seconds, text):
    assert render.duration(seconds) == text


SMALL_CASES = [
    (fences.measure, gs.Order.ACQUIRE, gs.Scope.DEVICE, 16),
    (handover.measure_channel, 1, 0, 10, 1),
    (handover.measure_channel, 0, 1, 10, 1),
    (handover.measure_mutex, 3, 64, 32, 2),
    (handover.measure_buckets, 512, 7, 2),
    (barrier.measure, 3, 32, 4, 1),
    (match.measure, 8, 16, 1, 3),
    (match.measure, 64, 16, 1, 3),
    (algorithms.measure_sum, 10_000),
    (algorithms.measure_scan, 10_000),
    (algorithms.measure_histogram, 10_000),
    (cpu.measure, cpu.LAST_BLOCK_SUM),
    (costs.measure, list(costs.STEPS).index("atomic_cas in shared memory")),
]


@pytest.mark.parametrize("case", SMALL_CASES, ids=lambda case: f"{case[0].__module__}.{case[0].__name__}")
def test_a_benchmark_gets_its_expected_result(case, monkeypatch, tmp_path):
    monkeypatch.setattr(timing, "SAMPLE_SECONDS", 0)
    measure, *numbers = case
    assert 0 < measure(Setting(gs.devices()[0], tmp_path), *numbers) < math.inf


@slow
@pytest.mark.parametrize("label", calls.GROWING)
def test_a_call_that_is_timed_at_two_sizes_gets_its_expected_result(label, tmp_path):
    measure, size = calls.GROWING[label]
    assert 0 < measure(Setting(gs.devices()[0], tmp_path), size // 10) < math.inf


@needs_nvcc
def test_the_cuda_harness_compiles(tmp_path):
    source = PEER_FILES / "match.cu"
    subprocess.run([NVCC, "-ptx", source, "-o", tmp_path / "match.ptx"], check=True)
    assert "match.any.sync" in (tmp_path / "match.ptx").read_text()
