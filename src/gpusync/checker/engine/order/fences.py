"""Fences, and the order of the seq_cst ones.

PTX puts morally strong seq_cst fences in some order, and makes that order part of happens-before (ISA 8.9.3).
The order in which they ran is a legal one, and a run with stale loads needs it to rule out store buffering.
But it hides races: if the blocks run one by one, the last block's fence acquires everything.

So a run with no stale loads orders two of the widest fences, F and G, only where it has no choice: F happened
before an access a, a precedes b on one location and one of them writes, and b happened before G. A clock's
PAST holds the fences that happened before it, and its DUE holds those that any later fence must follow. Both
map a group of threads at that widest scope to a clock, since fences of two GPUs are not ordered at device
scope.
"""

from __future__ import annotations

from gpusync.checker.engine.order.clocks import learn, limited_to, snapshot
from gpusync.checker.engine.order.releases import acquire, give, group_of, levels_within, release, take
from gpusync.checker.engine.order.tries import child, join, join_at, lookup, with_child
from gpusync.checker.engine.order.views import DUE, PAST
from gpusync.checker.engine.state.codes import Area, EventKind
from gpusync.checker.engine.state.log import log_event
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import SPACES, Location, Thread
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u32
from gpusync.ir.layout import I64, U32, Bool


@function(inline=False)
def fence(thread: Thread, index: U32) -> None:
    if thread.is_stopped:
        return
    site = thread.grid.sites[index]
    site.reached = True
    log_event(thread, site, EventKind.FENCE)
    if site.acquires and site.is_one_space:
        _acquire_by_space(thread, site)
    elif site.acquires:
        acquire(thread, site, thread.pending)
    known = _take_place_in_order(thread, site) if site.is_seq_cst else u32(0)
    if site.releases and site.is_one_space:
        _release_by_space(thread, site)
    elif thread.warp.has_released & thread.bit:
        thread.warp.has_released ^= thread.bit
    elif site.releases:
        thread.fenced = release(thread, site, thread.fenced, known)


@function(inline=False)
def _acquire_by_space(thread: Thread, site: Site) -> None:
    levels = levels_within(thread.grid.levels, site.scope)
    for space in range(SPACES):
        if site.area == Area.ANY or site.area == Area.GLOBAL + space:
            take(thread, thread.pending_in[space], Area.GLOBAL + space, levels)


@function(inline=False)
def _release_by_space(thread: Thread, site: Site) -> None:
    known, levels = snapshot(thread), levels_within(thread.grid.levels, site.scope)
    for space in range(SPACES):
        if site.area == Area.ANY or site.area == Area.GLOBAL + space:
            clock = limited_to(thread.world, known, Area.GLOBAL + space)
            thread.fenced_in[space] = give(thread, thread.fenced_in[space], clock, levels)


@function
def _take_place_in_order(thread: Thread, site: Site) -> U32:
    """Order a seq_cst fence after the earlier ones. Give the thread's snapshot if one was made, or else 0."""
    world = thread.world
    levels = levels_within(world.ordered_levels, site.scope)
    if levels:
        take(thread, world.fence_order, site.area, levels)
    if world.forced_level and site.scope == world.forced_level:
        group, bits = group_of(thread, world.forced_level)
        due = child(world, thread.clock, DUE)
        learn(thread, limited_to(world, lookup(world, due, group, bits), site.area))
        clock = with_child(world, with_child(world, snapshot(thread), PAST, 0), DUE, 0)
        # The fences of other GPUs are passed on, so that all the GPUs' orders fit in one total order.
        _add(
            thread, PAST, join_at(world, due if bits else 0, group, bits, limited_to(world, clock, site.area))
        )
    if not levels:
        return 0
    known = snapshot(thread)
    world.fence_order = give(thread, world.fence_order, limited_to(world, known, site.area), levels)
    return known


@function(inline=False)
def force_order(thread: Thread, location: Location, writes: Bool) -> None:
    """Note which fences this strong access puts before which others."""
    world = thread.world
    past = child(world, thread.clock, PAST)
    if writes:
        location.after_writes = join(world, location.after_writes, location.after_reads)
        location.after_reads = 0
    _add(thread, DUE, location.after_writes)
    if writes:
        location.after_writes = join(world, location.after_writes, past)
    else:
        location.after_reads = join(world, location.after_reads, past)


@function
def _add(thread: Thread, part: I64, fences: U32) -> None:
    if fences:
        world = thread.world
        joined = join(world, child(world, thread.clock, part), fences)
        thread.clock = with_child(world, thread.clock, part, joined)
        thread.block.has_learnt = True
