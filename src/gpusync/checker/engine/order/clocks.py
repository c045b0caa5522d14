"""Vector clocks, which say what happened before a thread's next event.

This is FastTrack's scheme (Flanagan and Freund, PLDI 2009), with two changes for the sake of scale. All the
threads of a block share one logical time, its *tick*, so an access's epoch is its thread and its block's
tick. And a clock is a trie over the digits of threads' numbers, in which a node's floor covers all that the
threads under it did up to that tick. A block that has passed a barrier is thus one node, and so is a grid
that has finished.

A thread *knows* what its clock covers. What it knows through barriers and whole-warp syncs is kept in the
floors of its own `Block` and `Warp`, so a kernel with no other synchronization never builds a trie. views.py
lists the tries of which a clock is made, and agents.py has the epochs of asynchronous accesses.
"""

from __future__ import annotations

from gpusync.checker.engine.order.tries import (
    FANOUT,
    NEVER,
    child,
    draft,
    growing_draft,
    join,
    join_at,
    lookup,
    node,
    with_child,
    with_floor,
)
from gpusync.checker.engine.order.views import (
    COARSE,
    FENCED_GLOBAL,
    FENCED_SHARED,
    GLOBAL,
    MAPS,
    SHARED,
    TENSOR,
    VIEWS,
    View,
    view,
    view_of,
)
from gpusync.checker.engine.state.cells import Epochs
from gpusync.checker.engine.state.codes import (
    ASYNCHRONOUS,
    DIGIT_BITS,
    HOST,
    IN_ASYNC_PROXY,
    LANE_BITS,
    NOBODY,
    PLACE_BITS,
    QUEUE_BITS,
    Area,
    Role,
)
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Grid, Thread, Warp, World
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u32
from gpusync.frontends.python.primitives import leading_zeros, trailing_zeros
from gpusync.ir.layout import I64, U8, U32, U64, Bool, Ptr
from gpusync.ir.types import Scope
from gpusync.runtime.cpu.lanes import lowest

MAP_KEY_BITS = 24


@function
def distance(thread: Thread, other: U32) -> U8:
    """The narrowest scope that holds both threads."""
    grid = thread.grid
    if not is_in_grid(grid, other):
        return Scope.DEVICE if grid_of(thread.world, other).device == grid.device else Scope.SYSTEM
    return grid.scopes[leading_zeros(thread.number ^ other)]


@function
def is_in_grid(grid: Grid, thread: U32) -> Bool:
    return thread - grid.first_thread < grid.numbers


@function(inline=False)
def grid_of(world: World, thread: U32) -> Grid:
    low, high = 0, world.grid_count
    while high - low > 1:
        middle = (low + high) >> 1
        if world.grids[middle].first_thread <= thread:
            low = middle
        else:
            high = middle
    return world.grids[low]


@function
def covers(thread: Thread, space: U8, other: U32, tick: U32) -> Bool:
    """Whether what the thread `other` did at `tick` happened before the present of `thread`."""
    return (
        _covers_plainly(thread, space, other, tick)
        if space <= SHARED
        else _covers_across(thread, space, other, tick)
    )


@function
def _covers_plainly(thread: Thread, space: U8, other: U32, tick: U32) -> Bool:
    differing = thread.number ^ other
    if differing >> thread.grid.shifts[Scope.BLOCK] == 0:
        if tick <= thread.block.floors[space] or (differing == 0 and tick < ASYNCHRONOUS):
            return True
        if differing >> LANE_BITS == 0 and tick <= thread.warp.floors[space]:
            return True
    return thread.clock != 0 and _path_covers(
        thread.world, child(thread.world, thread.clock, space), other, tick
    )


@function(inline=False)
def _covers_across(thread: Thread, space: U8, other: U32, tick: U32) -> Bool:
    """As `covers`, for an access through a proxy, or to tensor or coarse-grained memory."""
    world = thread.world
    if space == COARSE:
        return _covers_plainly(thread, GLOBAL, other, tick) and _is_flushed(thread, other, tick)
    if space == MAPS:
        maps = view(world, thread.clock, View.MAPS_ACQUIRED)
        acquired = lookup(world, maps, map_key(thread, thread.accessed), MAP_KEY_BITS)
        return covers_grid(world, thread.clock, other) or trie_covers(world, acquired, other, tick)
    if space != TENSOR:
        return _covers_fenced(thread, space, other, tick)
    if tick < ASYNCHRONOUS:
        return _covers_plainly(thread, shared_part(thread), other, tick)
    return trie_covers(world, thread.tensor_known, other, tick)


@function
def _covers_fenced(thread: Thread, space: U8, other: U32, tick: U32) -> Bool:
    """The words of a tile that one copy wrote share an epoch, so the thread caches the last covered epoch."""
    known = thread.last_covered
    if known.thread == other and known.tick == tick and known.what == space:
        return True
    if not clock_covers(thread, thread.clock, space, other, tick):
        return False
    known.thread, known.tick, known.what = other, tick, space
    return True


@function
def _is_flushed(thread: Thread, other: U32, tick: U32) -> Bool:
    """Whether a kernel's end or start lies between two devices' accesses, as coarse-grained memory needs."""
    world, device = thread.world, grid_of(thread.world, other).device
    if device == thread.grid.device:
        return True
    known = thread.clock if thread.grid.device == HOST else thread.grid.start_clock
    if device == HOST:
        return known != 0 and trie_covers(world, child(world, known, GLOBAL), other, tick)
    return covers_grid(world, known, other)


@function
def clock_covers(thread: Thread, clock: U32, space: U8, other: U32, tick: U32) -> Bool:
    """As `covers`, for any clock. An async-proxy operation ends with a proxy fence (PTX ISA 9.7.9.25.2)."""
    part = generic_part(thread, space) if tick >= IN_ASYNC_PROXY else space
    return trie_covers(thread.world, child(thread.world, clock, part), other, tick)


@function
def shared_part(thread: Thread) -> U8:
    return SHARED if thread.grid.splits_spaces else GLOBAL


@function
def generic_part(thread: Thread, space: U8) -> U8:
    """The part of a clock that would order an ordinary access to the same memory."""
    return GLOBAL if space == GLOBAL or space == FENCED_GLOBAL or space >= MAPS else shared_part(thread)


@function
def map_key(thread: Thread, address: U64) -> U32:
    """Give a key for this block and tensor map, since each block must acquire each map for itself."""
    return u32(address >> 6) + (thread.number >> thread.grid.shifts[Scope.BLOCK]) * 0x9E37_79B1


@function
def in_wave_order(thread: Thread, site: Site, other: U32) -> Bool:
    """Whether the site is volatile, and so follows the volatile accesses of the thread `other`."""
    return site.role == Role.VOLATILE and thread.grid.lockstep and (thread.number ^ other) >> LANE_BITS == 0


@function
def has_block_signal(thread: Thread) -> Bool:
    """Whether a thread of the block has seen a signal. `signalled` may be left from an earlier block."""
    signalled = thread.block.signalled
    return signalled != 0 and (signalled - 1 ^ thread.number) >> thread.grid.shifts[Scope.BLOCK] == 0


@function
def trie_covers(world: World, trie: U32, other: U32, tick: U32) -> Bool:
    return trie != 0 and _path_covers(world, trie, other, tick)


@function(inline=False)
def _path_covers(world: World, trie: U32, other: U32, tick: U32) -> Bool:
    """Look down the path to the thread `other`. Below its node is a map from its queues to their places."""
    shift = world.number_bits
    while trie and node(world, trie).floor < tick:
        shift -= DIGIT_BITS
        if shift < 0:
            queue = lookup(world, trie, tick >> PLACE_BITS, QUEUE_BITS) if tick >= ASYNCHRONOUS else u32(0)
            return queue != 0 and node(world, queue).floor >= tick % (1 << PLACE_BITS)
        trie = child(world, trie, other >> shift & FANOUT - 1)
    return trie != 0


@function
def precedes_grid(thread: Thread, other: U32) -> Bool:
    """Whether the whole grid of the thread `other` had finished, and was known to, when this grid started."""
    return covers_grid(thread.world, thread.grid.start_clock, other)


@function
def covers_grid(world: World, clock: U32, thread: U32) -> Bool:
    """Whether the clock covers all that the grid of this thread ever did."""
    return clock != 0 and _covers_warp(world, clock, GLOBAL, thread, NEVER)


@function(inline=False)
def _covers_warp(world: World, clock: U32, space: U8, other: U32, tick: U32) -> Bool:
    """Look along the path to the thread `other`, down to the node for its warp."""
    trie = child(world, clock, space)
    shift = world.number_bits
    while trie:
        if node(world, trie).floor >= tick:
            return True
        shift -= DIGIT_BITS
        if shift < LANE_BITS:
            break
        trie = child(world, trie, other >> shift & FANOUT - 1)
    return False


@function
def _is_in_block(thread: Thread, epochs: Epochs) -> Bool:
    return (thread.number ^ epochs.thread) >> thread.grid.shifts[Scope.BLOCK] == 0


@function
def block_covers(thread: Thread, space: U8, epochs: Epochs) -> Bool:
    """Whether the thread's whole block knew of the epochs' whole warp at the block's last barrier."""
    if space > SHARED:
        return False
    if _is_in_block(thread, epochs):
        return epochs.tick <= thread.block.floors[space]
    return _covers_warp(thread.world, thread.block.clock, space, epochs.thread, epochs.tick)


@function
def first_uncovered(thread: Thread, space: U8, epochs: Epochs) -> U32:
    """One of the threads whose epoch did not happen before the present of `thread`, or NOBODY."""
    if _is_in_block(thread, epochs) and space <= SHARED and epochs.tick <= thread.block.floors[space]:
        return NOBODY
    return first_uncovered_of(thread, space, epochs, epochs.lanes)


@function(inline=False)
def first_uncovered_of(thread: Thread, space: U8, epochs: Epochs, lanes: U32) -> U32:
    are_several = lanes & lanes - 1 != 0 and space <= SHARED
    if are_several and _covers_warp(thread.world, thread.clock, space, epochs.thread, epochs.tick):
        return NOBODY
    while lanes:
        other = epochs.thread + u32(trailing_zeros(lanes))
        if not covers(thread, space, other, epochs.tick):
            return other
        lanes &= lanes - 1
    return NOBODY


@function(inline=False)
def covers_any(thread: Thread, space: U8, epochs: Epochs) -> Bool:
    lanes = epochs.lanes
    while lanes:
        if covers(thread, space, epochs.thread + u32(trailing_zeros(lanes)), epochs.tick):
            return True
        lanes &= lanes - 1
    return False


@function
def learn(thread: Thread, clock: U32) -> None:
    if clock:
        thread.clock = join(thread.world, thread.clock, clock)
        thread.block.has_learnt = True


@function(inline=False)
def snapshot(thread: Thread) -> U32:
    """A clock of all that the thread knows and has done, and of nothing that it does from now on."""
    return _with_own_epoch(thread, thread.clock, 0)


@function(inline=False)
def warp_snapshot(warp: Warp) -> U32:
    """The join of the snapshots of all the warp's lanes, including those that have exited."""
    return _with_own_epoch(warp.threads, lanes_clock(warp, warp.present), LANE_BITS)


@function(inline=False)
def lanes_snapshot(warp: Warp, lanes: U64) -> U32:
    """The join of some lanes' snapshots, without the warp's floors. It is only for lanes of the same warp."""
    world, block = warp.threads.world, warp.threads.block
    done, own = with_floor(world, block.tick), draft(world, 0)
    block.tick += 1
    left = lanes
    while left:
        high, low = lowest(left) // FANOUT, lowest(left) % FANOUT
        if not child(world, own, high):
            node(world, own).children[high] = draft(world, 0)
        node(world, child(world, own, high)).children[low] = done
        left &= left - 1
    own = join_at(world, 0, warp.threads.number >> LANE_BITS, world.number_bits - LANE_BITS, own)
    return join(world, lanes_clock(warp, lanes), with_generic_parts(world, 0, own))


@function
def set_floors(floors: Ptr[U32], area: U8, tick: U32) -> None:
    """Set a block's or a warp's floors in the spaces that a barrier on this area orders."""
    if area != Area.SHARED:
        floors[GLOBAL] = tick
    if area != Area.GLOBAL:
        floors[SHARED] = tick


@function
def lanes_clock(warp: Warp, lanes: U64) -> U32:
    world = warp.threads.world
    clock: U32 = 0
    while lanes:
        clock = join(world, clock, warp.threads[lowest(lanes)].clock)
        lanes &= lanes - 1
    return clock


@function
def _spaces(world: World) -> I64:
    return SHARED + 1 if world.splits_spaces else GLOBAL + 1


@function
def with_generic_parts(world: World, clock: U32, trie: U32) -> U32:
    """The clock, with this trie to order the ordinary accesses to every space."""
    for space in range(_spaces(world)):
        clock = with_child(world, clock, space, trie)
    return clock


@function
def _with_own_epoch(thread: Thread, clock: U32, last_shift: I64) -> U32:
    world = thread.world
    clock = growing_draft(world, clock)
    parts = node(world, clock).children
    for space in range(_spaces(world)):
        parts[space] = _raise_floors(thread, space, parts[space], last_shift)
    thread.block.tick += 1
    return clock


@function(inline=False)
def _raise_floors(thread: Thread, space: I64, trie: U32, last_shift: I64) -> U32:
    """Copy the path to the thread's lane or warp, with the floors on it brought up to date."""
    world, block = thread.world, thread.block
    trie = growing_draft(world, trie)
    here = node(world, trie)
    shift, block_shift = world.number_bits, i64(thread.grid.shifts[Scope.BLOCK])
    while True:
        if shift == block_shift:
            here.floor = max(here.floor, block.floors[space])
        if shift == LANE_BITS:
            here.floor = max(here.floor, thread.warp.floors[space])
        if shift == last_shift:
            here.floor = block.tick
            return trie
        shift -= DIGIT_BITS
        digit = thread.number >> shift & FANOUT - 1
        here.children[digit] = growing_draft(world, here.children[digit])
        here = node(world, here.children[digit])


@function(inline=False)
def with_whole_grid(world: World, clock: U32, grid: Grid) -> U32:
    """The clock, made to cover all that the grid's threads ever do. A grid's end fences every proxy."""
    for space in range(_spaces(world)):
        trie = child(world, clock, space)
        for index in range(grid.ranges):
            first = grid.first_thread + (u32(index) << grid.range_shift)
            trie = _with_range(world, trie, first, world.number_bits, grid.range_shift)
        clock = with_child(world, clock, space, trie)
    clock = draft(world, clock)
    parts = node(world, clock).children
    parts[FENCED_GLOBAL], parts[FENCED_SHARED], parts[VIEWS] = parts[GLOBAL], 0, 0
    return clock


@function(inline=False)
def _with_range(world: World, trie: U32, first: U32, shift: I64, range_shift: I64) -> U32:
    if shift == range_shift:
        return with_floor(world, NEVER)
    shift -= DIGIT_BITS
    digit = first >> shift & FANOUT - 1
    below = _with_range(world, child(world, trie, digit), first, shift, range_shift)
    return with_child(world, trie, digit, below)


@function
def limited_to(world: World, clock: U32, area: U8) -> U32:
    """What is left of a clock when it goes through a fence on one address space."""
    if area == Area.ANY:
        return clock
    if area == Area.TENSOR:
        return view_of(world, View.TENSOR, view(world, clock, View.TENSOR))
    return with_child(world, clock, GLOBAL if area == Area.SHARED else SHARED, 0)
