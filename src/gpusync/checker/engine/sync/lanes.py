"""Run warp collectives: votes, shuffles, matches, reductions and warp syncs.

A collective waits until every live lane of its mask is at the same operation with the same mask. Only a warp
sync orders memory.
"""

from __future__ import annotations

from gpusync.checker.engine.faults import refuse, report, stop
from gpusync.checker.engine.order.clocks import lanes_clock, lanes_snapshot, learn, limited_to, set_floors
from gpusync.checker.engine.shadow.conflicts import pass_on_signal
from gpusync.checker.engine.state.codes import NOBODY, Area, Junk, Reason, Role, Stop
from gpusync.checker.engine.state.log import log_collective, site_at
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Thread, Warp, World
from gpusync.checker.engine.threads.choices import mix
from gpusync.checker.engine.threads.warps import position, wake
from gpusync.checker.engine.tracking import reduce_taints
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import U8, U32, U64, Bool
from gpusync.runtime.cpu.lanes import exchange, lowest, partners, select
from gpusync.targets.cpu.abi import Wait

HIGH, LOW = 0x7B7B_7B7B_7B7B_7B7B, 0xFBFB_FBFB_FBFB_FBFB
HALF = 32
"""The lanes in half a wave of 64."""


@function
def is_collective(wait: U32) -> Bool:
    return Wait.SYNC_LANE <= wait < Stop.STARTING


@function
def arrive(world: World, thread: Thread) -> None:
    warp = thread.warp
    if not thread.mask & thread.bit:
        refuse(thread, site_at(thread), Reason.NOT_IN_MASK, thread.mask)
        return
    warp.at_collective |= thread.bit
    if not thread.mask & warp.live & ~warp.at_collective:
        _try_to_complete(world, thread, True)


@function(inline=False)
def after_exit(world: World, warp: Warp) -> None:
    """Complete the collectives that were waiting only for a lane that has now exited."""
    lanes = warp.at_collective
    while lanes:
        thread = warp.threads[lowest(lanes)]
        if not thread.mask & warp.live & ~warp.at_collective:
            _try_to_complete(world, thread, False)
        lanes &= lanes - 1 & warp.at_collective


@function(inline=False)
def _try_to_complete(world: World, thread: Thread, has_just_come: Bool) -> None:
    warp = thread.warp
    group = thread.mask & warp.live
    if partners(warp.threads, group, thread.lane, warp.live) != group:
        return
    if thread.grid.lockstep and not _is_in_step(thread, group, has_just_come):
        return
    complete(world, thread, group)
    wake(world, warp, group)


@function(inline=False)
def complete(world: World, thread: Thread, group: U64) -> None:
    """Carry out the collective at which the thread and the rest of its group all wait."""
    warp = thread.warp
    warp.at_collective &= ~group
    warp.overtaken &= ~group
    exchange(warp.threads, group, 0)
    if thread.wait == Wait.SYNC_LANE:
        order_memory(world, warp, thread.mask & warp.present, Area.ANY)
    elif site_at(thread).is_seq_cst:
        # A probe of run/signals/ asks what would be ordered if this collective also ordered memory.
        order_memory(world, warp, group, Area.ANY)
    else:
        pass_on_signal(thread, group)
    if thread.wait == Wait.SHUFFLE:
        _give_junk(world, warp, group)
        if group & 1 and group >> HALF:
            _watch_halves(world, warp, group)
    elif thread.wait == Wait.MATCH_ANY:
        # A lane's use of an mbarrier after the match gets a later tick, so that the match does not cover it.
        warp.matched_at = thread.block.tick
        if thread.block.cluster.mbarriers:
            thread.block.tick += 1
    elif thread.wait >= Wait.REDUCE_ADD and world.tracking.taints:
        reduce_taints(world, warp, group)
    if group == warp.live:
        forget_paths(world, warp)


@function
def _is_in_step(thread: Thread, group: U64, has_just_come: Bool) -> Bool:
    """Whether the group can execute the collective together in lockstep. If not, report it.

    A wave executes a collective once, with the lanes that are there. Any other lane of the mask must exit.
    """
    warp = thread.warp
    here = position(thread)
    apart = select(warp.threads, group, lambda other: position(other) != here)
    if has_just_come:
        apart |= warp.overtaken & group
    if apart:
        other = warp.threads[lowest(apart)]
        site = site_at(other)
        report(other, site, Reason.LANE_ELSEWHERE, site_at(thread).index, thread.number, other.mask)
        stop(thread)
    return not apart


@function(inline=False)
def order_memory(world: World, warp: Warp, members: U64, area: U8) -> None:
    """Join the clocks of a warp sync's lanes.

    As at a barrier, an exited lane releases but does not acquire.
    """
    first, lanes = warp.threads[lowest(members & warp.live)], members & warp.live
    log_collective(first, members)
    if members == warp.present and not warp.leaving:
        clock = lanes_clock(warp, members)
        set_floors(warp.floors, area, first.block.tick)
        first.block.tick += 1
    else:
        clock = lanes_snapshot(warp, members)
    if area == Area.ANY:
        teach(warp, lanes, clock)
        return
    clock = limited_to(world, clock, area)
    while lanes and clock:
        learn(warp.threads[lowest(lanes)], clock)
        lanes &= lanes - 1


@function(inline=False)
def teach(warp: Warp, lanes: U64, clock: U32) -> None:
    """Replace the clock of each lane with this one, which must already include it."""
    while lanes and clock:
        thread = warp.threads[lowest(lanes)]
        thread.clock, thread.block.has_learnt = clock, True
        lanes &= lanes - 1


@function
def _give_junk(world: World, warp: Warp, group: U64) -> None:
    """Give junk to each lane that shuffled from an absent one.

    Python tries other junk to see if it matters.
    """
    lanes = select(warp.threads, group, lambda thread: group >> (thread.operand & 63) & 1 == 0)
    if world.junked_lanes and site_at(warp.threads[lowest(group)]).junk:
        lanes |= group & world.junked_lanes
    while lanes:
        thread = warp.threads[lowest(lanes)]
        site = site_at(thread)
        if site.role != Role.SUMMED or warp.present >> (thread.operand & 63) & 1:
            fault = report(thread, site, Reason.ABSENT_SOURCE, NOBODY, NOBODY, thread.mask)
            if fault:
                fault.other_thread = thread.number - thread.lane + (thread.operand & 63)
            thread.result = _junk(world, site)
        lanes &= lanes - 1


@function(inline=False)
def _watch_halves(world: World, warp: Warp, group: U64) -> None:
    """Note a shuffle that may be the widest step of a reduction for 32 lanes, on a wave of 64.

    It matters only if the upper lanes hold data of their own, and not a constant or a copy of the lower
    lanes.
    """
    threads = warp.threads
    world.joins_halves |= threads.operand >= HALF
    if (
        world.joins_halves
        or threads.operand != HALF // 2
        or not group & 2
        or threads[1].operand != HALF // 2 + 1
    ):
        return
    upper = group >> HALF << HALF
    padding = threads[lowest(upper)].value
    if select(
        threads, upper, lambda each: each.value != padding and each.value != threads[each.lane - HALF].value
    ):
        report(threads, site_at(threads), Reason.HALF_WAVE, NOBODY, NOBODY, group)


@function
def _junk(world: World, site: Site) -> U64:
    world.junk_drawn += 1
    if site.junk == Junk.RANDOM:
        return mix(world.junk_drawn)
    return u64(HIGH) if site.junk == Junk.HIGH else u64(LOW) if site.junk == Junk.LOW else u64(0)


@function
def forget_paths(world: World, warp: Warp) -> None:
    """Note that the whole warp has converged, whichever branches its lanes took."""
    lanes = warp.live if world.strategy.split else u64(0)
    while lanes:
        warp.threads[lowest(lanes)].branches = 0
        lanes &= lanes - 1
