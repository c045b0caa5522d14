"""How many cores a process uses, and the pool that keeps them busy."""

import os
import threading

import pytest

from gpusync.runtime import cgroups, cores
from gpusync.runtime.cores import share_of_cores, usable_cores
from gpusync.runtime.errands import Cancelled, Errand, across_cores, dismiss, pause, stop_if_cancelled
from gpusync.runtime.lookahead import in_turn


@pytest.fixture
def cgroup(monkeypatch, tmp_path):
    """The cgroup mount of a process in the cgroup /batch/job, which may run on 16 cores."""
    monkeypatch.delenv("GPUSYNC_CORES", raising=False)
    monkeypatch.delenv("PYTEST_XDIST_WORKER_COUNT", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(cores, "_quota", cores._quota.__wrapped__)
    for folder in ("proc/self", "sys/fs/cgroup/batch/job", "sys/fs/cgroup/cpu/batch/job"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("3:cpu,cpuacct:/batch/job\n2:cpuset:/\n0::/batch/job\n")
    return tmp_path / "sys/fs/cgroup"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "6400000 100000"}, 16),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"batch/job/cpu.max": "400000 100000"}, 4),
        ({"batch/cpu.max": "200000 100000", "batch/job/cpu.max": "400000 100000"}, 2),
        ({"batch/cpu.max": "200000 100000", "batch/job/cpu.max": "max 100000"}, 2),
        ({"cpu/batch/cpu.cfs_quota_us": "300000", "cpu/batch/cpu.cfs_period_us": "100000"}, 3),
    ],
)
def test_a_containers_quota_limits_the_cores(cgroup, files, expected):
    for name, text in files.items():
        (cgroup / name).write_text(text + "\n")
    assert usable_cores() == expected


def test_workers_and_jobs_share_the_cores(cgroup, monkeypatch):
    monkeypatch.setenv("PYTEST_XDIST_WORKER_COUNT", "2")
    assert usable_cores() == 8
    assert share_of_cores(9) == {"GPUSYNC_CORES": "1"}
    monkeypatch.setenv("GPUSYNC_CORES", share_of_cores(2)["GPUSYNC_CORES"])
    assert usable_cores() == 4


@pytest.mark.parametrize("setting", ["0", "-1", "all", "1.5"])
def test_a_bad_setting_is_refused_by_name(monkeypatch, setting):
    monkeypatch.setenv("GPUSYNC_CORES", setting)
    with pytest.raises(ValueError, match="GPUSYNC_CORES must be a whole number"):
        usable_cores()


@pytest.mark.parametrize("count", [1, 2, 16])
def test_nested_errands_finish(monkeypatch, count):
    monkeypatch.setenv("GPUSYNC_CORES", str(count))

    def leaves(depth):
        below = [Errand(lambda: leaves(depth - 1)) for _ in range(3 if depth else 0)]
        return sum(each.result() for each in below) or 1

    assert leaves(4) == 81


def test_a_shared_job_gets_every_core_and_no_more(monkeypatch):
    monkeypatch.setenv("GPUSYNC_CORES", "3")
    together, threads = threading.Barrier(3), []
    across_cores(lambda: (together.wait(60), threads.append(threading.get_ident())), most=8)
    assert len(set(threads)) == len(threads) == 3


def test_cancelling_stops_an_errands_own_errands(monkeypatch):
    monkeypatch.setenv("GPUSYNC_CORES", "2")
    has_begun = threading.Event()

    def endless():
        has_begun.set()
        while True:
            stop_if_cancelled()

    outer = Errand(lambda: Errand(endless).result())
    assert has_begun.wait(60)
    dismiss([outer])
    with pytest.raises(Cancelled):
        outer.result()


def test_work_that_is_crowded_out_of_memory_is_done_again_alone(monkeypatch):
    monkeypatch.setenv("GPUSYNC_CORES", "2")
    holders, is_crowded = set(), threading.Event()

    def work(key):
        if threading.current_thread().name == "gpusync":
            holders.add(key)
            is_crowded.set()
            try:
                pause()
            finally:
                holders.remove(key)
        assert is_crowded.wait(60)
        if holders:
            raise MemoryError
        return -key

    with in_turn(work, range(5), lambda _: 1) as results:
        assert list(results) == [(key, -key) for key in range(5)]


def test_work_that_cannot_fit_alone_is_refused(monkeypatch):
    monkeypatch.setenv("GPUSYNC_CORES", "2")

    def work(key):
        raise MemoryError(f"no room for {key}")

    with pytest.raises(MemoryError, match="no room for 0"), in_turn(work, range(5), lambda _: 4) as results:
        next(results)
