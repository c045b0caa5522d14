"""Let a wave in lockstep execute a barrier or a warp sync without the lanes that have skipped it.

Those lanes are held until the others have passed, and nothing orders what they do next. That is allowed only
if they go on to exit, and never meet the others again. run/instrumenting/divergence.py makes them pause where
they skip.
"""

from __future__ import annotations

from gpusync.checker.engine.faults import report, stop
from gpusync.checker.engine.order.clocks import warp_snapshot
from gpusync.checker.engine.order.tries import join
from gpusync.checker.engine.state.codes import NOBODY, Reason, SiteKind
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Thread, Warp, World
from gpusync.checker.engine.sync import barriers, lanes
from gpusync.checker.engine.threads.warps import position
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import Bool
from gpusync.runtime.cpu.lanes import lowest, select
from gpusync.targets.cpu.abi import Wait


@function(inline=False)
def go_without(world: World, warp: Warp) -> None:
    """Call this when no lane is running.

    If all the ready lanes have skipped the barrier, go on without them.
    """
    waiting, skipping = warp.at_barrier | warp.at_collective, warp.held
    first = warp.threads[lowest(waiting)]
    if first.wait != Wait.BARRIER and first.wait != Wait.SYNC_LANE:
        return
    here = position(first)
    apart = select(warp.threads, waiting, lambda each: (position(each) != here) | (each.mask != first.mask))
    if apart or warp.overtaken or select(warp.threads, skipping, lambda each: position(each) <= here):
        return
    awaited = skipping if warp.at_barrier else skipping & first.mask
    if (warp.live if warp.at_barrier else warp.live & first.mask) != waiting | awaited:
        return
    while awaited:
        thread = warp.threads[lowest(awaited)]
        thread.skipped, thread.skipped_by, thread.asked_for_mask = first.site, waiting, False
        awaited &= awaited - 1
    warp.leaving, warp.held = skipping, u64(0)
    warp.live &= ~skipping
    if warp.at_barrier:
        # A barrier that has a clock orders only the lanes that wait at it.
        barrier = first.block.barriers[0]
        barrier.clock = join(world, barrier.clock, warp_snapshot(warp))
        barriers.after_exit(world, first.block, warp)
    else:
        lanes.after_exit(world, warp)


@function
def release(warp: Warp) -> None:
    """Let the lanes that skipped a barrier run again, now that the others have passed it."""
    warp.live |= warp.leaving
    warp.held |= warp.leaving
    warp.leaving = 0


@function(inline=False)
def meets_again(thread: Thread, site: Site) -> Bool:
    """Report and stop a lane that has skipped a barrier or a warp sync, if it now waits for the others."""
    skipped, other = thread.grid.sites[thread.skipped], thread.warp.threads[lowest(thread.skipped_by)]
    thread.asked_for_mask |= thread.wait == Wait.LANE_MASK
    is_collective = site.kind == SiteKind.SYNC_LANE or site.kind == SiteKind.LANE_OPERATION
    names_them = is_collective and thread.mask & thread.skipped_by != 0 and not thread.asked_for_mask
    if site.kind != SiteKind.BARRIER and not names_them:
        return False
    if skipped.kind != SiteKind.BARRIER:
        mask = thread.skipped_by | thread.bit
        report(other, skipped, Reason.LANE_ELSEWHERE, site.index, thread.number, mask)
    elif names_them:
        report(thread, site, Reason.LANE_ELSEWHERE, skipped.index, other.number, thread.mask)
    else:
        report(thread, site, Reason.DIFFERENT_BARRIERS, skipped.index, other.number, NOBODY)
    stop(thread)
    return True
