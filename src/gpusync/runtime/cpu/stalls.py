"""Decide what a worker does while its clusters only wait, in the kernel language.

Its clusters may be waiting for earlier ones on other workers, and then admitting more clusters only slows the
wait. Or they may be waiting for later ones, which must then be admitted. A worker cannot tell which, so it
admits more only once all the workers are stalled.
"""

from __future__ import annotations

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.primitives import atomic_cas, atomic_load, atomic_or, atomic_store
from gpusync.runtime.cpu.admission import admit, unclaimed
from gpusync.runtime.cpu.state import VOTERS, Job, Worker
from gpusync.runtime.cpu.system import c_call, now

# In nanoseconds.
BUSY_PATIENCE = 10_000_000
"""A worker whose threads do real work counts as stalled if no cluster ends for this long, multiplied by the
number of its resident clusters."""
SHARE_PATIENCE = 1_000_000
"""How long a worker that has its share of the grid leaves the rest to the others."""
SHORTEST_SPIN = 4_000
LONG_YIELD = 200_000

CROWDING_STEP = 16
"""A helper's `crowding` rises by this when `sched_yield` keeps it off its core for long, and falls by 1 for
each cluster that ends. Workers that share a core need a time slice for each hand-over, so a helper that keeps
losing its core leaves the remaining clusters to the caller."""


@function
def note_progress(worker: Worker) -> None:
    """Note that a cluster has ended, which withdraws every worker's vote that the launch is stalled."""
    worker.idle_since = 0
    worker.crowding = max(0, worker.crowding - 1)
    if atomic_load(worker.job.stalled, 0, "relaxed"):
        atomic_store(worker.job.stalled, 0, 0, "relaxed")


@function
def note_idle_round(worker: Worker) -> None:
    """After a round in which no cluster ended, admit more clusters or yield the core, if it is time."""
    time = now()
    if not worker.idle_since:
        worker.idle_since = time
        worker.yield_at = max(worker.yield_at, time + SHORTEST_SPIN)
    waited = time - worker.idle_since
    if worker.busy and waited < BUSY_PATIENCE * worker.resident:
        return
    if unclaimed(worker.job) > 0 and _all_stalled(worker) and _double(worker, waited > SHARE_PATIENCE):
        worker.idle_since = 0
    elif not worker.busy and time > worker.yield_at:
        _yield_core(worker, time)


@function
def _all_stalled(worker: Worker) -> bool:
    """Vote that this worker is stalled, and return whether all workers have confirmed their votes.

    The first call casts the vote. The second confirms it, unless a cluster has ended in between.
    """
    job: Job = worker.job
    votes = atomic_or(job.stalled, 0, worker.bit, "relaxed")
    if not votes & worker.bit:
        return False
    confirmed = votes | worker.bit << VOTERS
    if atomic_cas(job.stalled, 0, votes, confirmed, "relaxed") != votes:
        return False
    return bool(atomic_load(job.present, 0, "relaxed") & ~(confirmed >> VOTERS) == 0)


@function
def _double(worker: Worker, beyond_share: bool) -> bool:
    job, resident = worker.job, worker.resident
    most = job.most_resident if beyond_share else min(job.most_resident, -(-job.clusters // job.workers))
    while worker.resident < min(2 * resident, most) and admit(worker):
        pass
    return worker.resident > resident


@function
def _yield_core(worker: Worker, time: int) -> None:
    """Offer the core to other threads, since the one that is waited for may need it.

    If another thread then keeps the core for long, this worker waits as long before it yields again.
    """
    c_call("sched_yield", None)
    back = now()
    is_crowded = back - time > LONG_YIELD
    worker.yield_at = back + (back - time if is_crowded else SHORTEST_SPIN)
    if is_crowded and not worker.is_caller:
        worker.crowding += CROWDING_STEP
        worker.leaving |= worker.crowding > 2 * CROWDING_STEP
