"""Spread a launch over the cores, in the kernel language.

The calling thread starts on the launch at once, and starts helper threads only when the launch has lasted
long enough to repay their cost. So there is no pool: a small launch makes no system call, and `fork` and
other threads need no special care.
"""

from __future__ import annotations

import numpy as np

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import address_of, call, i32, size_of, u32, u64
from gpusync.frontends.python.primitives import atomic_add, atomic_and, atomic_load, atomic_or, local_array
from gpusync.ir.layout import U32, U64, Bool
from gpusync.runtime.cpu.admission import admit, free_all, retire, unclaimed
from gpusync.runtime.cpu.clusters import advance
from gpusync.runtime.cpu.stalls import note_idle_round, note_progress
from gpusync.runtime.cpu.state import VOTERS, Cluster, Job, Notice, ResidentBlock, Worker
from gpusync.runtime.cpu.system import c_call, handle_signals, is_cancelled, notify, now, start_thread
from gpusync.targets.cpu.abi import FULL_TANK, Thread

# In nanoseconds.
HELPER_INTERVAL = 40_000
SIGNAL_INTERVAL = 50_000_000
SLEEP_AFTER = 50_000

WORKER_WORDS = Worker.layout().size // 8


@function
def launch(plan: Job, parameters: U64) -> None:
    """Run a launch to its end. Called with the GIL, and may leave an exception set."""
    job = Job.at(c_call("malloc", np.uint64, u64(size_of(Job))))
    if not job:
        c_call("PyErr_NoMemory", None)
        return
    c_call("memcpy", None, job.address, plan.address, u64(size_of(Job)))
    job.parameters = parameters
    job.report = address_of(_report)
    job.check_in = address_of(_check_in)
    job.owners[0] = 1
    python = c_call("PyEval_SaveThread", np.uint64)
    _work(job, True)
    c_call("PyEval_RestoreThread", None, python)
    if is_cancelled(job):
        c_call("PyErr_Restore", None, job.error[0], job.error[1], job.error[2])
    _let_go(job)


@function(inline=False)
def _help(job: Job) -> U64:
    # A helper that starts after the launch has ended finds nothing to claim, so nobody waits for it.
    atomic_add(job.working, 0, 1)
    _work(job, False)
    atomic_add(job.working, 0, -1)
    _let_go(job)
    return 0


@function
def _let_go(job: Job) -> None:
    if atomic_add(job.owners, 0, -1) == 1:
        c_call("free", None, job.address)


@function(inline=False)
def _work(job: Job, is_caller: Bool) -> None:
    worker = Worker.at(address_of(local_array(WORKER_WORDS, np.uint64)))
    c_call("memset", None, worker.address, i32(0), u64(size_of(Worker)))
    worker.job = job
    worker.is_caller = is_caller
    worker.fuel[0] = FULL_TANK
    worker.started_at = worker.signals_at = now()
    worker.bit = 1 << (atomic_add(job.joined, 0, 1) % VOTERS)
    atomic_or(job.present, 0, worker.bit)
    _run_clusters(worker)
    atomic_and(job.present, 0, ~worker.bit)
    free_all(worker.first)
    free_all(worker.spare)
    if is_caller:
        _await_helpers(worker)


@function
def _run_clusters(worker: Worker) -> None:
    """Run rounds of turns until the grid has ended.

    The oldest cluster is the likeliest to be waited for. So a round starts with that one alone, and reaches
    twice as many clusters each time that none ends.
    """
    reach = 1
    while not is_cancelled(worker.job) and (bool(worker.first) or admit(worker)):
        if _run_round(worker, reach):
            reach = 1
            note_progress(worker)
        elif reach < worker.resident:
            reach *= 2
        else:
            note_idle_round(worker)


@function
def _run_round(worker: Worker, reach: int) -> bool:
    """Give a turn to the `reach` oldest clusters, and one more for each that ends. True if any ended."""
    job, resident = worker.job, worker.resident
    threads = job.num_threads[0] * job.num_threads[1] * job.num_threads[2]
    worker.busy = False
    previous, cluster = Cluster.at(0), worker.first
    while cluster and reach:
        following = cluster.next
        if _run_cluster(worker, cluster):
            retire(worker, cluster, previous)
        else:
            previous = cluster
            reach -= 1
        cluster = following
        worker.fuel[0] -= i32(threads + 16)
        if worker.fuel[0] < 0:
            worker.fuel[0] = FULL_TANK
            _supervise(worker)
    return worker.resident < resident


@function
def _run_cluster(worker: Worker, cluster: Cluster) -> bool:
    job = worker.job
    if job.suspends:
        return advance(cluster)
    for rank in range(job.cluster_blocks):
        call(job.run, None, cluster.blocks[rank], worker.fuel)
    return True


@function
def _await_helpers(worker: Worker) -> None:
    job, since = worker.job, 0
    while atomic_load(job.working, 0):
        _supervise(worker)
        since = since or now()
        waited = now() - since
        if waited > SLEEP_AFTER:
            # The sleeps grow with the wait, so they add little to it and leave the core free.
            c_call("usleep", None, u32(min(waited // 16_000, 5_000)))


@function(inline=False)
def _supervise(worker: Worker) -> None:
    """On the calling thread, start helper threads as the launch lasts, and run Python's signal handlers."""
    if not worker.is_caller:
        return
    job, time = worker.job, now()
    wanted = min(
        job.workers - 1, (time - worker.started_at) // HELPER_INTERVAL, worker.helpers + unclaimed(job)
    )
    while worker.helpers < wanted:
        worker.helpers += 1
        atomic_add(job.owners, 0, 1)
        if not start_thread(address_of(_help), job.address):
            atomic_add(job.owners, 0, -1)
    if time - worker.signals_at > SIGNAL_INTERVAL:
        handle_signals(job)
        worker.signals_at = now()
    if job.most_time and time - worker.started_at > job.most_time:
        notify(worker, Notice.OUT_OF_TIME, u64(0))


@function(inline=False)
def _check_in(block: ResidentBlock) -> U32:
    worker = block.cluster.worker
    _supervise(worker)
    return u32(is_cancelled(worker.job))


@function(inline=False)
def _report(thread: Thread, values: U64) -> None:
    worker = ResidentBlock.at(thread.block.address).cluster.worker
    worker.values = values
    notify(worker, Notice.REPORT, thread.address)
