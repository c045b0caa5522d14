"""Take the steps of a warp's lanes, one after another.

A warp's lanes are usually next to each other in the queue, and all but the last stop only to wait for the
rest. Such a step leaves the scheduler nothing to decide, so it is handled here in a tight loop. The order of
steps is the one that the scheduler would give.
"""

from __future__ import annotations

from gpusync.checker.engine.schedule.scripts import resume_script
from gpusync.checker.engine.state.codes import Interleaving, Outcome, Stop, YieldPolicy
from gpusync.checker.engine.state.log import site_at
from gpusync.checker.engine.state.sizes import FUEL_PER_STEP
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Thread, Warp, World
from gpusync.checker.engine.sync import barriers, lanes
from gpusync.checker.engine.threads.parking import may_park
from gpusync.checker.engine.threads.queues import QUANTUM, front, pop_front
from gpusync.checker.engine.threads.warps import wake
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import address_of, call, i64
from gpusync.frontends.python.primitives import leading_zeros
from gpusync.ir.layout import I64, U64, Bool
from gpusync.runtime.cpu.lanes import lowest, partners
from gpusync.targets.cpu.abi import Wait

FUEL = 1024
"""How many times a thread may go round its loops in one step."""


@function
def run_lanes(world: World, thread: Thread, until: I64) -> Thread:
    """Take the thread's step, and any later steps that need no decision.

    Give the last thread, not yet served.
    """
    is_usual = not thread.warp.leaving and not world.proof.is_under_way
    thread = _run_from_queue(world, thread, is_usual, until)
    if is_usual and world.strategy.interleaving == Interleaving.UNTIL_WAIT and not thread.grid.lockstep:
        return _run_converged(world, thread, until)
    return thread


@function
def _resume(world: World, code: U64, thread: Thread) -> None:
    world.scheduler.current = thread
    thread.turns += 1
    thread.fuel, thread.timer_reads = FUEL, 0
    call(code, None, thread)
    world.scheduler.steps += 1 + (FUEL - thread.fuel) // FUEL_PER_STEP


@function
def _is_held_up(thread: Thread) -> Bool:
    """Whether the scheduler might not give the thread its turn."""
    return thread.turns >= QUANTUM or thread.has_woken or may_park(thread)


@function
def _has_time(world: World, until: I64) -> Bool:
    """Whether the slice has steps left, and no garbage collection is due."""
    return world.scheduler.steps < until and world.node_credit >= 0


@function
def _run_from_queue(world: World, thread: Thread, is_usual: Bool, until: I64) -> Thread:
    scheduler, warp = world.scheduler, thread.warp
    code, sites = thread.grid.resume or address_of(resume_script), thread.grid.sites
    while True:
        _resume(world, code, thread)
        warp.running &= ~thread.bit
        if not is_usual or thread.is_stopped or thread.skipped_by:
            return thread
        site = sites[thread.site]
        if _stays(thread, site):
            if _is_held_up(thread) or not _has_time(world, until):
                return thread
            warp.running |= thread.bit
        else:
            following = front(scheduler)
            if scheduler.head == scheduler.tail or following.warp is not warp or _is_held_up(following):
                return thread
            if not _waits_for(thread, following):
                return thread
            thread = pop_front(scheduler)
        site.reached = True


@function
def _stays(thread: Thread, site: Site) -> Bool:
    """Whether serving the thread would only put it back at the front of the queue."""
    can_go_on = thread.wait == Stop.ACCESS or thread.wait == Wait.YIELD
    return can_go_on and site.yield_policy == YieldPolicy.STAY and not thread.grid.lockstep


@function
def _waits_for(thread: Thread, other: Thread) -> Bool:
    """Serve the thread's request if that only makes it wait for another lane, which is running."""
    wait, warp = thread.wait, thread.warp
    if _names(thread, thread.bit | other.bit):
        warp.at_collective |= thread.bit
    elif Wait.BARRIER <= wait <= Wait.BARRIER_WAIT and not warp.overtaken:
        barriers.join_lanes(thread)
    elif thread.grid.lockstep and (wait == Wait.YIELD or wait == Wait.LANE_MASK or wait == Stop.ACCESS):
        warp.held |= thread.bit
    else:
        return False
    return True


@function
def _names(thread: Thread, wanted: U64) -> Bool:
    """Whether the thread is at a warp collective whose mask has all these lanes."""
    return lanes.is_collective(thread.wait) and not wanted & ~thread.mask


@function
def _run_converged(world: World, thread: Thread, until: I64) -> Thread:
    """While the last lane to stop completes a collective, run its lanes on without queueing them."""
    warp, alike = thread.warp, thread.bit
    while _names(thread, thread.bit) and not thread.is_stopped and world.outcome == Outcome.RUNNING:
        group = thread.mask & warp.live
        if group & ~warp.at_collective != thread.bit or _is_held_up(_first(world, warp, group)):
            break
        if not _has_time(world, until):
            break
        if alike != group and partners(warp.threads, group, thread.lane, warp.live) != group:
            break
        site_at(thread).reached = True
        lanes.complete(world, thread, group)
        thread, alike = _run_group(world, warp, group)
    return thread


@function
def _first(world: World, warp: Warp, group: U64) -> Thread:
    """The lane that runs first, of some that are woken together."""
    return warp.threads[lowest(group) if world.strategy.wakes_last_first else 63 - i64(leading_zeros(group))]


@function
def _run_group(world: World, warp: Warp, group: U64) -> tuple[Thread, int]:
    """Run the lanes for as long as they stop at one collective, and queue the rest.

    Give the last that ran, which has not been served, and the lanes that have stopped there.
    """
    thread, code = _first(world, warp, group), warp.threads.grid.resume
    _resume(world, code, thread)
    first, left = thread, group ^ thread.bit
    wait, site, mask, is_alike = first.wait, first.site, first.mask, _names(first, group)
    while left and is_alike and not thread.is_stopped:
        following = _first(world, warp, left)
        if _is_held_up(following):
            break
        thread, left = following, left ^ following.bit
        _resume(world, code, thread)
        is_alike = thread.wait == wait and thread.site == site and thread.mask == mask
    waiting = group ^ left ^ thread.bit
    warp.at_collective |= waiting
    site_at(first).reached |= waiting != 0
    if left:
        wake(world, warp, left)
    return thread, waiting | thread.bit if is_alike else thread.bit
