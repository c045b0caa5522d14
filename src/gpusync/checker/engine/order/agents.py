"""Give each asynchronous access an epoch that only its completion covers.

An operation makes its accesses when it is issued, but they count as unfinished until a wait. Each operation
belongs to a `Queue` of its thread, warp or warpgroup, in which operations complete in order. Its tick holds
the queue and its *place* in that queue. For each queue of each thread, a clock holds the last place that is
known to have completed.
"""

from __future__ import annotations

from gpusync.checker.engine.order.clocks import learn, with_generic_parts
from gpusync.checker.engine.order.tries import join, join_at, with_floor
from gpusync.checker.engine.order.views import View, view_of
from gpusync.checker.engine.state.codes import (
    ASYNCHRONOUS,
    IN_ASYNC_PROXY,
    LANE_BITS,
    PLACE_BITS,
    QUEUE_BITS,
    Area,
    EventKind,
    Outcome,
    Queue,
    SiteKind,
)
from gpusync.checker.engine.state.log import log_step
from gpusync.checker.engine.state.pools import carve, fill, halt
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import MARKS, Mbarrier, Operations, Thread, World
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import size_of, u32
from gpusync.ir.layout import U32
from gpusync.ir.types import Agent

WARPGROUP_WARPS = 4
_ZEROED = Operations.layout().fields["copy_marks"].offset


@function
def epoch_of(thread: Thread, site: Site) -> tuple[int, int]:
    """The thread's number and the tick with which an access is recorded."""
    if not site.agent:
        return thread.number, thread.block.tick
    if site.queue == Queue.WGMMA and thread.has_operations:
        # Most asynchronous accesses are these, and they need no call.
        return owner_of(thread, Queue.WGMMA), _tick_at(
            site, Queue.WGMMA, thread.operations.closed[Queue.WGMMA] + 1
        )
    return owner_of(thread, site.queue), _tick(thread, site)


@function
def owner_of(thread: Thread, queue: U32) -> U32:
    """The first of the threads that share the queue."""
    if queue == Queue.WGMMA:
        return thread.number & ~u32((WARPGROUP_WARPS << LANE_BITS) - 1)
    is_warps = queue == Queue.TENSOR_LOADS or queue == Queue.TENSOR_STORES
    return thread.number - thread.lane if is_warps else thread.number


@function
def operations_of(thread: Thread) -> Operations:
    if not thread.has_operations:
        _start_operations(thread)
    return thread.operations


@function(inline=False)
def _start_operations(thread: Thread) -> None:
    if not thread.operations:
        thread.operations = Operations.at(carve(thread.world, thread.world.heap, size_of(Operations)))
    fill(thread.operations.address, 0, _ZEROED)
    thread.has_operations = True


@function(inline=False)
def _tick(thread: Thread, site: Site) -> U32:
    operations, queue = operations_of(thread), u32(site.queue)
    place = operations.closed[Queue.BULK_READS if queue == Queue.BULK_WRITES else queue] + 1
    if queue == Queue.BULK_READS and not site.reads_map:
        operations.store_site, operations.store_source = site.index, thread.accessed
        operations.store_group = place
    elif queue == Queue.TRACKED:
        queue = operations.tracking_queue
        if site.kind == SiteKind.LOAD and site.region.area == Area.SHARED:
            operations.send_site, operations.send_source = site, thread.accessed
            operations.send_mbarrier = Mbarrier.at(0)
    return _tick_at(site, queue, place)


@function
def _tick_at(site: Site, queue: U32, place: U32) -> U32:
    proxy = u32(IN_ASYNC_PROXY) if site.agent >= Agent.BULK_TRACKED else u32(ASYNCHRONOUS)
    return proxy | queue << PLACE_BITS | place


@function
def in_queue(tick: U32, queue: U32) -> U32:
    """The tick of the same place in another queue."""
    return tick & ~u32((1 << QUEUE_BITS) - 1 << PLACE_BITS) | queue << PLACE_BITS


@function(inline=False)
def progress(world: World, owner: U32, queue: U32, place: U32) -> U32:
    """A trie that covers the operations in one queue, up to this place."""
    queues = join_at(world, 0, queue, QUEUE_BITS, with_floor(world, place))
    return join_at(world, 0, owner, world.number_bits, queues)


@function
def _close(thread: Thread, queue: U32) -> U32:
    """Give the queue's present place, and move its later accesses to the next."""
    closed = operations_of(thread).closed
    closed[queue] += 1
    if closed[queue] >> PLACE_BITS - 1:
        halt(thread.world, Outcome.OUT_OF_MEMORY)
    return closed[queue]


@function
def begin(thread: Thread, site: Site, tracking_queue: U32) -> None:
    _close(thread, site.queue)
    thread.operations.tracking_queue = tracking_queue


@function
def completed_by_signal(thread: Thread, site: Site) -> U32:
    """A trie that covers the operations whose completion an update of an mbarrier signals."""
    place = _close(thread, site.queue)
    queue = thread.operations.tracking_queue if site.queue == Queue.TRACKED else u32(site.queue)
    return progress(thread.world, thread.number, queue, place)


@function(inline=False)
def commit(thread: Thread, index: U32) -> None:
    site = thread.grid.sites[index]
    if not log_step(thread, site, EventKind.ASYNC_COMMIT, 0):
        return
    place = _close(thread, Queue.BULK_READS if site.queue == Queue.BULK_WRITES else site.queue)
    operations = thread.operations
    if site.agent == Agent.COPY:
        operations.copy_groups += 1
        operations.copy_marks[operations.copy_groups % MARKS] = place
    elif site.agent == Agent.WGMMA:
        operations.wgmma_marks[place % MARKS] = thread.warp.fenced_at
    elif site.agent == Agent.BULK_GROUPED:
        operations.closed[Queue.MAP_READS] = operations.closed[Queue.TRACKED]


@function(inline=False)
def wait(thread: Thread, index: U32, newest: U32) -> None:
    """Wait for all but the `newest` groups.

    For bulk groups, the site's queue says if only reads are awaited.
    """
    site = thread.grid.sites[index]
    if not log_step(thread, site, EventKind.ASYNC_WAIT, newest):
        return
    operations, is_bulk = operations_of(thread), site.agent == Agent.BULK_GROUPED
    groups = operations.closed[Queue.BULK_READS if is_bulk else site.queue]
    if site.agent == Agent.COPY:
        groups, newest = operations.copy_groups, min(newest, MARKS - 1)
    if groups <= newest:
        return
    place = operations.copy_marks[(groups - newest) % MARKS] if site.agent == Agent.COPY else groups - newest
    if site.agent == Agent.WGMMA and place > operations.awaited[Queue.WGMMA] and newest < MARKS:
        learn(thread, view_of(thread.world, View.LOADS, _warpgroup_until(thread, place)))
    _complete(thread, site.queue, place)
    if is_bulk:
        _complete(thread, Queue.BULK_READS, place)
        _complete(thread, Queue.MAP_READS, 0 if newest else operations.closed[Queue.MAP_READS])


@function(inline=False)
def _complete(thread: Thread, queue: U32, place: U32) -> None:
    world, awaited = thread.world, thread.operations.awaited
    if place > awaited[queue]:
        awaited[queue] = place
        trie = progress(world, owner_of(thread, queue), queue, place)
        learn(thread, with_generic_parts(world, 0, trie))
        if queue == Queue.TENSOR_LOADS or queue == Queue.TENSOR_STORES:
            thread.tensor_known = join(world, thread.tensor_known, trie)


@function
def _warpgroup_until(thread: Thread, group: U32) -> U32:
    """A trie that covers all that the warpgroup did before the last `wgmma.fence` of one of its groups."""
    world, first = thread.world, owner_of(thread, Queue.WGMMA) >> LANE_BITS
    floor, trie = with_floor(world, thread.operations.wgmma_marks[group % MARKS]), u32(0)
    for warp in range(WARPGROUP_WARPS):
        trie = join_at(world, trie, first + u32(warp), world.number_bits - LANE_BITS, floor)
    return trie
