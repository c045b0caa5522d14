"""Decide what a worker does while its clusters only wait, in the kernel language.

They may wait for earlier clusters on other workers, and then taking on more only slows the wait. Or they may
wait for later ones, which must then be started. So workers take on more only once all of them are stalled.
"""

from __future__ import annotations

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.primitives import atomic_cas, atomic_load, atomic_or, atomic_store
from gpusync.runtime.cpu.admission import admit, unclaimed
from gpusync.runtime.cpu.state import VOTERS, Job, Worker
from gpusync.runtime.cpu.system import c_call, now

# In nanoseconds.
BUSY_PATIENCE = 10_000_000
"""For each resident cluster: how long they may work, with none ending, before the worker is stalled."""
SHARE_PATIENCE = 1_000_000
"""How long a worker that has its share of the grid leaves the rest to the others."""
SHORTEST_SPIN = 4_000
LONG_YIELD = 200_000

CROWDING_STEP = 16
"""A long yield outweighs this many clusters that ended. Each hand-over among workers that lack a core of
their own takes a time slice, so a helper that keeps losing its core leaves the rest to the caller."""


@function
def note_progress(worker: Worker) -> None:
    """A cluster has ended."""
    worker.idle_since = 0
    worker.crowding = max(0, worker.crowding - 1)
    if atomic_load(worker.job.stalled, 0, "relaxed"):
        atomic_store(worker.job.stalled, 0, 0, "relaxed")


@function
def note_idle_round(worker: Worker) -> None:
    """Each resident cluster has had a turn, and none has ended."""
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
    """A worker's stall counts only if no cluster ended during its last round, so a vote takes two calls."""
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
    """What is waited for may need this core. If something slow takes it, keep it as long in return."""
    c_call("sched_yield", None)
    back = now()
    is_crowded = back - time > LONG_YIELD
    worker.yield_at = back + (back - time if is_crowded else SHORTEST_SPIN)
    if is_crowded and not worker.is_caller:
        worker.crowding += CROWDING_STEP
        worker.leaving |= worker.crowding > 2 * CROWDING_STEP
