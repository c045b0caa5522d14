"""Decide whether one of the `Convention`s orders two accesses that the ISA does not.

Each rule is as narrow as the code that is known to rely on it.
"""

from __future__ import annotations

from gpusync.checker.engine.order.agents import in_queue
from gpusync.checker.engine.order.clocks import (
    clock_covers,
    covers,
    distance,
    generic_part,
    learn,
    shared_part,
    trie_covers,
)
from gpusync.checker.engine.order.tries import with_child
from gpusync.checker.engine.order.views import DUE, PAST, TENSOR, VIEWS, View, view, view_of
from gpusync.checker.engine.state.codes import (
    ASYNCHRONOUS,
    LANE_BITS,
    Area,
    Convention,
    Queue,
    Role,
    SiteKind,
)
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Thread, World
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u32, u64
from gpusync.ir.layout import I64, U8, U32, Bool
from gpusync.ir.types import Agent, Scope
from gpusync.runtime.cpu.lanes import lowest


@function(inline=False)
def learn_by_convention(thread: Thread, which: I64, clock: U32) -> None:
    """Keep, in the view `which`, a clock that the thread has not acquired.

    The clock's own views are kept too.

    Its LANDED view goes into `which`, since an arrival of too narrow a scope orders the copies that its
    thread has seen no better than it orders that thread's stores.
    """
    world = thread.world
    if clock:
        learn(thread, as_view(world, which, clock))
        for other in range(View.LOADS + 1):
            kept_as = which if other == View.LANDED else other
            learn(thread, view_of(world, kept_as, view(world, clock, other)))


@function
def as_view(world: World, which: I64, clock: U32) -> U32:
    own = with_child(world, with_child(world, with_child(world, clock, VIEWS, 0), PAST, 0), DUE, 0)
    return view_of(world, which, own)


@function
def frees_tensor_memory(site: Site) -> Bool:
    """Whether the site is a `tcgen05.dealloc`, which is the only synchronous access to tensor memory."""
    return site.region.is_tensor_memory and not site.agent


@function
def _has_allocated_with(thread: Thread, other: U32) -> Bool:
    """Whether the thread's warp has allocated for its pair, and `other` is in the peer's same warp."""
    is_opposite = (thread.number ^ other ^ u32(1) << thread.grid.shifts[Scope.BLOCK]) >> LANE_BITS == 0
    return is_opposite and thread.warp.has_allocated


@function
def _has_heard_from_warp(thread: Thread, other: U32, tick: U32) -> Bool:
    """Whether `other`'s warp ran a `match.any` since `tick`, and one of its lanes precedes the thread."""
    if distance(thread, other) > Scope.BLOCK:
        return False
    warp = thread.block.warps[other % (u32(1) << thread.grid.shifts[Scope.BLOCK]) >> LANE_BITS]
    lanes = warp.present if warp.matched_at >= tick else u64(0)
    while lanes and not covers(thread, shared_part(thread), warp.threads[lowest(lanes)].number, tick):
        lanes &= lanes - 1
    return lanes != 0


@function(inline=False)
def follows_init_fence(thread: Thread, site: Site, earlier: Site, other: U32, tick: U32) -> Bool:
    """Whether a store in this block preceded its thread's `fence.mbarrier_init` and a cluster barrier."""
    world, clock = thread.world, thread.clock
    if site.agent or earlier.agent or earlier.kind != SiteKind.STORE or site.region.area != Area.SHARED:
        return False
    if distance(thread, other) > Scope.BLOCK or not thread.rank_bit >> site.region.rank & 1:
        return False
    is_fenced = trie_covers(world, view(world, clock, View.INITIALISED), other, tick)
    return is_fenced and clock_covers(thread, view(world, clock, View.RELAXED), site.space, other, tick)


@function(inline=False)
def convention_for(thread: Thread, site: Site, writes: Bool, earlier: Site, other: U32, tick: U32) -> U8:
    """The convention that puts the access of the thread `other` before this one, or NONE."""
    world, clock, generic = thread.world, thread.clock, generic_part(thread, site.space)
    space = generic if site.space >= TENSOR else site.space
    if clock_covers(thread, view(world, clock, View.RELAXED), generic, other, tick):
        needs_barrier = earlier.role == Role.ALLOCATED and not covers(thread, generic, other, tick)
        if needs_barrier or frees_tensor_memory(site):
            return Convention.RELAXED_CLUSTER
        if earlier.is_mbarrier and site.is_mbarrier and _has_allocated_with(thread, other):
            return Convention.PAIR_ALLOCATION
    if follows_init_fence(thread, site, earlier, other, tick):
        return Convention.INIT_FENCE
    if earlier.is_mbarrier and site.is_mbarrier and site.kind == SiteKind.STORE:
        if _has_heard_from_warp(thread, other, tick):
            return Convention.MATCHED_LANES
    if site.space == TENSOR:
        if covers(thread, generic, other, tick):
            return Convention.TENSOR_FENCES
        if other == thread.number and min(site.agent, earlier.agent) >= Agent.TENSOR_MMA:
            return Convention.TENSOR_ORDER
    if site.agent == Agent.BULK_GROUPED and site.index == earlier.index and world.is_rewriting:
        if 0 < other ^ thread.number < 1 << LANE_BITS:
            return Convention.TWIN_STORES
    if tick >= ASYNCHRONOUS and clock_covers(thread, view(world, clock, View.LANDED), space, other, tick):
        # No operation that signals an mbarrier writes global memory, of which a block may cache stale data.
        if site.region.area == Area.SHARED or earlier.kind == SiteKind.LOAD:
            return Convention.DEFAULT_WAIT
    if earlier.reads_map and earlier.queue == Queue.TRACKED:
        if covers(thread, generic, other, in_queue(tick, Queue.MAP_READS)):
            return Convention.MAP_WAIT
    if not (site.is_async_proxy or frees_tensor_memory(site)) or site.region.area != Area.SHARED:
        return Convention.NONE

    if writes and earlier.role == Role.INITIALISATION and other == thread.number:
        return Convention.UNUSED_MBARRIER  # An mbarrier that has been used is still reported, as overwritten.
    if writes and tick < ASYNCHRONOUS and earlier.kind == SiteKind.LOAD:
        if trie_covers(world, view(world, clock, View.LOADS), other, tick):
            return Convention.WGMMA_WAIT
    if clock_covers(thread, view(world, clock, View.PEERS), space, other, tick):
        # A reduction reads the old contents, so it is not enough that the memory is free.
        if site.kind == SiteKind.STORE or (writes and earlier.kind == SiteKind.LOAD):
            return Convention.PEER_FREES
        # CUTLASS's users have had stale operands where a `cp.async` was handed over in this way.
        if site.agent >= Agent.TENSOR_MMA and earlier.agent != Agent.COPY:
            return Convention.PAIR_FILLS
    is_operand = site.agent >= Agent.WGMMA and not writes
    if is_operand and earlier.agent == Agent.COPY and covers(thread, generic, other, tick):
        return Convention.COPY_OPERANDS
    return Convention.NONE
