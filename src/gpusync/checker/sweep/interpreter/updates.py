"""Make atomic updates whose results nobody reads: at once in shared memory, and later in global memory."""

from __future__ import annotations

from gpusync.checker.engine.regions import peek, poke
from gpusync.checker.engine.shadow.updates import updated
from gpusync.checker.engine.state.codes import Number
from gpusync.checker.sweep.interpreter.state import (
    GLOBAL,
    PENDING_UPDATES,
    Outcome,
    Region,
    Step,
    Threads,
    Worker,
)
from gpusync.checker.sweep.interpreter.threads import Row64, row
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.frontends.python.primitives import atomic_load, atomic_or, atomic_store
from gpusync.ir.layout import I64, U32, U64, Bool
from gpusync.runtime.cpu.system import c_call

YIELDS = 1 << 10
"""How long a worker waits for its turn before it returns to Python."""


@function
def admit(worker: Worker, step: Step, region: Region, members: Threads) -> U32:
    """Check that the array's updates all commute, and that the queue has room for these."""
    variant = u64(1) << u64(step.variant)
    if (
        atomic_load(region.variants, 0, "relaxed") != variant
        and atomic_or(region.variants, 0, variant) & ~variant
    ):
        return Outcome.UNMODELLED
    if worker.pending_count + members.count > PENDING_UPDATES and not settle(worker):
        return Outcome.PAUSED
    worker.events += members.count
    return Outcome.RUNNING


@function
def make(thread: I64, worker: Worker, step: Step, region: Region, data: U64) -> int:
    target = data + Row64.at(row(worker, step, 0))[thread] + u64(thread) * region.stride
    operand = peek(row(worker, step, 1) + u64(thread) * u64(step.size), step.size)
    if region.space == GLOBAL:
        update = worker.pending[worker.pending_count]
        update.target, update.operand, update.site = target, operand, step.site
        worker.pending_count += 1
    else:
        poke(target, step.size, updated(step.site, peek(target, step.size), operand))
    return 0


@function(inline=False)
def settle(worker: Worker) -> Bool:
    """Make the worker's updates of global memory, unless those of an earlier block have yet to be made.

    Floats are then added in one order on any number of cores, and no two cores contend for a counter.
    """
    for _ in range(YIELDS):
        if atomic_load(worker.grid.settled, 0, "acquire") == worker.batch_start:
            for index in range(worker.pending_count):
                update = worker.pending[index]
                site = update.site
                old = peek(update.target, site.size)
                new = updated(site, old, update.operand)
                poke(update.target, site.size, new)
                if site.number == Number.FLOAT and site.size == 4 and (_is_unusual(old) or _is_unusual(new)):
                    atomic_store(worker.grid.doubt, 0, Outcome.UNMODELLED, "relaxed")
            worker.pending_count = 0
            return True
        c_call("sched_yield", None)
    return False


@function
def _is_unusual(bits: U64) -> Bool:
    """Whether a float32 is subnormal or NaN, so that PTX's add would leave other bits than the IR's."""
    exponent = bits >> 23 & 255
    return bits & (1 << 23) - 1 != 0 and (exponent == 0 or exponent == 255)


@function
def end_batch(worker: Worker) -> Bool:
    """Give False if the worker must first wait for others."""
    if worker.grid.has_updates:
        if not settle(worker):
            return False
        atomic_store(worker.grid.settled, 0, worker.batch_end, "release")
    return True
