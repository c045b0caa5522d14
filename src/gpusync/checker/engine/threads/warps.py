"""Decide which lanes of a warp move together.

NVIDIA's lanes are independent. They gather only at a LANE_MASK, which waits until no lane can run. AMD's
lanes move in lockstep: of the lanes that are ready, only those at the earliest position take a step. A lane
that spins thus holds back the rest of its wave. Lockstep decides progress and masks, but it orders no
accesses other than volatile ones.
"""

from __future__ import annotations

from gpusync.checker.engine.state.codes import Interleaving
from gpusync.checker.engine.state.log import site_at
from gpusync.checker.engine.state.world import Thread, Warp, World
from gpusync.checker.engine.threads.queues import enqueue, push_lanes_front
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u64
from gpusync.frontends.python.primitives import leading_zeros
from gpusync.ir.layout import I32, U32, U64, Bool
from gpusync.runtime.cpu.lanes import answer, lowest, select
from gpusync.targets.cpu.abi import Wait


@function
def ready(world: World, thread: Thread) -> None:
    """Queue a thread that has stopped at an event and can go on."""
    if thread.grid.lockstep:
        thread.warp.held |= thread.bit
    else:
        thread.warp.running |= thread.bit
        enqueue(world, thread.grid, thread)


@function
def wake(world: World, warp: Warp, lanes: U64) -> None:
    """Queue lanes that were waiting and can now go on."""
    if warp.threads.grid.lockstep:
        warp.held |= lanes
        settle(world, warp)
    else:
        _start(world, warp, lanes)


@function(inline=False)
def _start(world: World, warp: Warp, lanes: U64) -> None:
    warp.running |= lanes
    if world.strategy.interleaving == Interleaving.UNTIL_WAIT:
        push_lanes_front(world.scheduler, warp, lanes, world.strategy.wakes_last_first)
        return
    grid = warp.threads.grid
    while lanes:
        lane = 63 - i64(leading_zeros(lanes)) if world.strategy.wakes_last_first else lowest(lanes)
        enqueue(world, grid, warp.threads[lane])
        lanes ^= u64(1) << lane


@function
def step_aside(world: World, thread: Thread) -> None:
    """Note that the thread may not run for a long time, so that independent lanes do not wait for it."""
    if not thread.grid.lockstep:
        thread.warp.running &= ~thread.bit
        settle(world, thread.warp)


@function
def settle(world: World, warp: Warp) -> None:
    """Once no lane of the warp is running, start the lanes that were held back or are gathering."""
    if not warp.running and warp.held | warp.gathering:
        if warp.threads.grid.lockstep:
            _step_wave(world, warp)
        else:
            _gather(world, warp)


@function(inline=False)
def _gather(world: World, warp: Warp) -> None:
    """Answer each LANE_MASK with the lanes at its site.

    A split run also separates lanes by their branches.
    """
    lanes, warp.gathering = warp.gathering, 0
    left = lanes
    while left:
        first = warp.threads[lowest(left)]
        group = _together(warp, left, first, world.strategy.split)
        answer(warp.threads, group, group)
        left &= ~group
    _start(world, warp, lanes)


@function
def _together(warp: Warp, lanes: U64, first: Thread, split: Bool) -> U64:
    return select(
        warp.threads, lanes, lambda t: t.site == first.site and (t.branches == first.branches or not split)
    )


@function
def position(thread: Thread) -> U32:
    return thread.position + site_at(thread).position


@function(inline=False)
def _step_wave(world: World, warp: Warp) -> None:
    earliest: U32 = 0xFFFF_FFFF
    group: U64 = 0
    lanes = warp.held
    while lanes:
        thread = warp.threads[lowest(lanes)]
        if position(thread) < earliest:
            earliest, group = position(thread), 0
        if position(thread) == earliest:
            group |= thread.bit
        lanes &= lanes - 1
    warp.held &= ~group
    # Lanes that wait at a warp collective may yet come to the barrier, so the wave has not passed it.
    warp.overtaken |= _before(warp, warp.at_collective or warp.at_barrier, earliest)
    if warp.threads[lowest(group)].wait == Wait.LANE_MASK:
        answer(warp.threads, group, group)
        warp.has_met = True
    _start(world, warp, group)


@function
def _before(warp: Warp, lanes: U64, limit: U32) -> U64:
    return select(warp.threads, lanes, lambda thread: position(thread) < limit)


@function(inline=False)
def cross_call(thread: Thread, index: U32, direction: I32) -> None:
    """Place a callee's sites at its call, for lockstep. `direction` is 1 before the call and -1 after it."""
    thread.position += direction * thread.grid.sites[index].position
