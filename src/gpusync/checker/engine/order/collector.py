"""Free the trie nodes that nothing refers to, by mark and sweep.

The collector runs only between steps, when no local variable holds a node.
"""

from __future__ import annotations

from gpusync.checker.engine.order.tries import FANOUT, child, node
from gpusync.checker.engine.state.cells import Joined, Node, Write
from gpusync.checker.engine.state.codes import Outcome
from gpusync.checker.engine.state.pools import carve, fill, free, index_in, prefetch
from gpusync.checker.engine.state.sizes import REMEMBERED_JOINS
from gpusync.checker.engine.state.world import SPACES, Arrivals, Cluster, Grid, Location, Marks, World
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, size_of, u64
from gpusync.ir.layout import I64, U32, U64, Bool, Ptr
from gpusync.runtime.cpu.barriers import BARRIERS

AHEAD = 16
"""How many nodes ahead the collector prefetches."""


@function(inline=False)
def collect(world: World) -> None:
    count = i64(index_in(world.nodes, world.nodes.next, Node))
    if not _clear_marks(world, count):
        return
    _mark(world, world.fence_order)
    cluster = world.scheduler.all_clusters
    while cluster:
        if cluster.live_blocks:
            _mark_cluster(world, cluster)
        cluster = cluster.next
    for index in range(world.grid_count):
        _mark_grid(world, world.grids[index])
    # These pools are read from end to end, which is faster than following lists. A free item has no clocks.
    locations = i64(index_in(world.locations, world.locations.next, Location)) if world.forced_level else 0
    for index in range(locations):
        _mark(world, Location.at(world.locations.start)[index].after_writes)
        _mark(world, Location.at(world.locations.start)[index].after_reads)
    writes = i64(index_in(world.writes, world.writes.next, Write))
    for index in range(writes):
        _mark(world, Write.at(world.writes.start)[index].release_clock)
    _mark_descendants(world)

    world.nodes.free = 0
    for index in range(count - 1, 0, -1):
        if not _is_marked(world, index):
            free(world.nodes, node(world, index).address)
    fill(world.joined.address, 0, REMEMBERED_JOINS * size_of(Joined))
    # The next collection waits for as many new nodes as this one took steps, so each node costs a constant.
    roots = locations + writes + world.scheduler.live_threads + world.grid_count
    world.node_credit = world.least_credit + 2 * world.marks.count + roots


@function
def _clear_marks(world: World, count: I64) -> Bool:
    """Make ready to mark so many nodes. Give False if there is no room."""
    marks = world.marks
    if count > marks.room:
        marks.room = (2 * count + 63) // 64 * 64
        marks.bits = Ptr[U64].at(carve(world, world.heap, marks.room // 8))
        marks.found = Ptr[U32].at(carve(world, world.heap, 4 * marks.room))
    if world.outcome == Outcome.OUT_OF_MEMORY:
        return False
    fill(marks.bits.address, 0, marks.room // 8)
    marks.bits[0], marks.count = 1, 0  # The empty trie needs no visit.
    return True


@function
def _is_marked(world: World, trie: U32) -> Bool:
    return world.marks.bits[trie // 64] >> trie % 64 & 1 != 0


@function
def _mark_grid(world: World, grid: Grid) -> None:
    _mark(world, grid.start_clock)
    _mark(world, grid.early_clock)
    _mark(world, grid.end_clock)
    _mark(world, grid.fenced)
    _mark(world, grid.pending)


@function
def _mark_cluster(world: World, cluster: Cluster) -> None:
    _mark(world, cluster.arriving)
    _mark(world, cluster.arrived)
    _mark(world, cluster.departed)
    mbarrier = cluster.mbarriers
    while mbarrier:
        _mark_arrivals(world, mbarrier.arriving)
        _mark_arrivals(world, mbarrier.arrived)
        mbarrier = mbarrier.next
    for rank in range(cluster.grid.cluster_blocks):
        block = cluster.blocks[rank]
        _mark(world, block.clock)
        _mark(world, block.passed)
        for name in range(BARRIERS):
            _mark(world, block.barriers[name].clock)
        _mark(world, block.barriers[0].released)
        for index in range(cluster.grid.block_threads):
            thread = block.threads[index]
            _mark(world, thread.clock)
            _mark(world, thread.fenced)
            _mark(world, thread.pending)
            for space in range(SPACES if cluster.grid.splits_spaces else 0):
                _mark(world, thread.fenced_in[space])
                _mark(world, thread.pending_in[space])
            _mark(world, thread.released)
            _mark(world, thread.observed)
            _mark(world, thread.tensor_known)


@function
def _mark_arrivals(world: World, arrivals: Arrivals) -> None:
    _mark(world, arrivals.released)
    _mark(world, arrivals.by_peers)
    _mark(world, arrivals.landed)


@function
def _mark(world: World, trie: U32) -> None:
    if not _is_marked(world, trie):
        _add_mark(world.marks, trie)


@function(inline=False)
def _add_mark(marks: Marks, trie: U32) -> None:
    marks.bits[trie // 64] |= u64(1) << trie % 64
    marks.found[marks.count] = trie
    marks.count += 1


@function
def _mark_descendants(world: World) -> None:
    """Mark breadth first, so that many nodes can be prefetched at once."""
    marks, index = world.marks, 0
    while index < marks.count:
        prefetch(node(world, marks.found[min(index + AHEAD, marks.count - 1)]).address)
        for digit in range(FANOUT):
            _mark(world, child(world, marks.found[index], digit))
        index += 1
