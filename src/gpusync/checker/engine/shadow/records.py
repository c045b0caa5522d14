"""Keep lists of past accesses, and check a new access against them.

ThreadSanitizer keeps only a few accesses for each word. These lists never drop a thread that might still
race. They stay short because the lanes of a warp share one record.
"""

from __future__ import annotations

from gpusync.checker.engine.order.clocks import (
    block_covers,
    covers_grid,
    distance,
    first_uncovered,
    grid_of,
    is_in_grid,
)
from gpusync.checker.engine.shadow.races import judge_lanes
from gpusync.checker.engine.state.cells import ALL_BYTES, BYTE_BITS, Epoch, Epochs, Record, Records
from gpusync.checker.engine.state.codes import ASYNCHRONOUS, NOBODY, PLACE_BITS, SiteKind
from gpusync.checker.engine.state.pools import free, reuse
from gpusync.checker.engine.state.sizes import SEEN_SLOTS
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import EDITIONS, START_CLOCKS, Grid, Thread, World
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, size_of, u32, u64
from gpusync.frontends.python.primitives import trailing_zeros
from gpusync.ir.layout import I64, U8, U32, U64, Bool

RECORD_LANES = 32
SHORT_LIST = 16
RACES_SOUGHT = 16
"""The most races that one access reports in one list. More would only find the same sites again."""


@function
def what_of(site: U32, touched: U32) -> U32:
    return site << BYTE_BITS | touched


@function
def site_of(epoch: Epoch) -> U32:
    return epoch.what >> BYTE_BITS


@function
def try_merge(epochs: Epochs, thread: U32, tick: U32, what: U32) -> Bool:
    alike = (epochs.what == what) & (epochs.tick == tick) & (epochs.thread == thread - thread % RECORD_LANES)
    if alike:
        epochs.lanes |= u32(1) << thread % RECORD_LANES
    return alike


@function
def set_epoch(epochs: Epochs, thread: U32, tick: U32, what: U32) -> None:
    lane = thread % RECORD_LANES
    epochs.thread, epochs.lanes, epochs.tick, epochs.what = thread - lane, u32(1) << lane, tick, what


@function(inline=False)
def add(actor: Thread, records: Records, thread: U32, tick: U32, what: U32, keeps_oldest: Bool) -> None:
    """Record an access.

    Of a thread's records at one site, a list keeps only the newest, or only the oldest.
    """
    records.edition = 0
    if not records.first or not try_merge(records.first, thread, tick, what):
        set_epoch(push(actor, records, what, keeps_oldest), thread, tick, what)


@function(inline=False)
def push(actor: Thread, records: Records, what: U32, keeps_oldest: Bool) -> Record:
    """Put a new record at the head of the list, for the caller to fill in. `actor` is the running thread."""
    world = actor.world
    if records.count >= 2 * records.pruned + SHORT_LIST:
        if keeps_oldest:
            _reverse(records)
        elif world.grid_count > 1:
            _drop_earlier_launches(world, records, what)
        _prune(world, records)
        if keeps_oldest:
            _reverse(records)
    record = Record.at(reuse(world, world.records, size_of(Record)))
    record.next, records.first = records.first, record
    records.count += 1
    return record


@function
def _drop_earlier_launches(world: World, records: Records, what: U32) -> None:
    """Empty each record like `what` whose grid had finished when the grid of a newer such record started.

    An access that races with the older record races with the newer one too. Without this, memory that every
    launch reads would have a list as long as the whole program.
    """
    grid, clocks = Grid.at(0), 0
    record = records.first
    while record:
        if _are_alike(world, record.what, what) and not (grid and is_in_grid(grid, record.thread)):
            if _has_finished(world, clocks, record.thread):
                record.lanes = 0
            else:
                grid = grid_of(world, record.thread)
                clocks = _add_start_clock(world, clocks, grid.start_clock)
        record = record.next


@function
def _has_finished(world: World, clocks: I64, thread: U32) -> Bool:
    """Whether any of the first `clocks` start clocks covers the grid of this thread."""
    index = 0
    while index < clocks and not covers_grid(world, world.start_clocks[index], thread):
        index += 1
    return index < clocks


@function
def _add_start_clock(world: World, clocks: I64, clock: U32) -> I64:
    """Add a start clock, and give their new number.

    Joining them instead would visit every stream's launches.
    """
    is_new = clock != 0 and clocks < START_CLOCKS
    for index in range(clocks):
        is_new &= world.start_clocks[index] != clock
    if is_new:
        world.start_clocks[clocks] = clock
    return clocks + i64(is_new)


@function
def _are_alike(world: World, what: U32, other: U32) -> Bool:
    """Plain loads of the same bytes conflict with the same accesses, whatever their sites."""
    if world.sites[what >> BYTE_BITS].kind == SiteKind.LOAD:
        return (what ^ other) & ALL_BYTES == 0
    return what == other


@function
def _reverse(records: Records) -> None:
    record, records.first = records.first, Record.at(0)
    while record:
        following = record.next
        record.next, records.first = records.first, record
        record = following


@function
def _prune(world: World, records: Records) -> None:
    """Keep each thread's first record at each site, and in each queue, since queues complete in any order.

    A hash collision in `seen` only leaves a duplicate.
    """
    world.prunings += 1
    record = records.first
    while record:
        queue = record.tick >> PLACE_BITS if record.tick >= ASYNCHRONOUS else u32(0)
        seen = world.seen[(record.thread // RECORD_LANES * 3 + record.what * 0x9E3779B1 + queue) % SEEN_SLOTS]
        is_same = seen.thread == record.thread and seen.what == record.what and seen.queue == queue
        if seen.pruning != world.prunings or not is_same:
            seen.pruning, seen.thread, seen.what, seen.lanes = world.prunings, record.thread, record.what, 0
            seen.queue = queue
        record.lanes &= ~seen.lanes
        seen.lanes |= record.lanes
        record = record.next
    forget(world, records, 0)
    records.pruned = records.count


@function(inline=False)
def forget(world: World, records: Records, touched: U32) -> None:
    """Take the `touched` bytes out of each record, and drop those that have no bytes or lanes left."""
    record, last = records.first, Record.at(0)
    while record:
        following = record.next
        record.what &= ~touched
        if record.what & ALL_BYTES and record.lanes:
            last = record
        else:
            if last:
                last.next = following
            else:
                records.first = following
            records.count -= 1
            free(world.records, record.address)
        record = following
    records.pruned = min(records.pruned, records.count)


@function
def clear(world: World, records: Records) -> None:
    if records.first:
        forget(world, records, ALL_BYTES)


@function
def first_byte(word: U64, touched: U32) -> U64:
    """Give the address of the first `touched` byte in the word that holds the address `word`."""
    return word - word % 4 + u64(trailing_zeros(touched))


@function(inline=False)
def check_plain(
    thread: Thread, site: Site, writes: Bool, records: Records, are_writes: Bool, word: U64, touched: U32
) -> None:
    """Report a race with each listed plain access that touched the same bytes and did not happen before."""
    if _is_cleared(thread, site.space, records):
        return
    races = 0
    record = records.first
    while record and races < RACES_SOUGHT:
        if record.what & touched and first_uncovered(thread, site.space, record) != NOBODY:
            address = first_byte(word, record.what & touched)
            races += judge_lanes(thread, site, writes, record, record.lanes, are_writes, address)
        record = record.next
    thread.world.scheduler.steps += records.count >> 4


@function(inline=False)
def check_strong(
    thread: Thread, site: Site, writes: Bool, records: Records, are_writes: Bool, address: U64, reach: U8
) -> None:
    """Report a race with each strong access in the list that is neither morally strong nor ordered.

    `reach` is the scope of the new access, or THREAD if it cannot be morally strong with this list.
    """
    if _is_cleared(thread, site.space, records):
        return
    world = thread.world
    races = 0
    record = records.first
    while record and races < RACES_SOUGHT:
        lanes = record.lanes & ~_lanes_within(thread, record, min(reach, world.sites[site_of(record)].scope))
        races += judge_lanes(thread, site, writes, record, lanes, are_writes, address)
        record = record.next
    world.scheduler.steps += records.count >> 4


@function
def _is_cleared(thread: Thread, space: U8, records: Records) -> Bool:
    """Whether all of a long list happened before the block's last barrier. The block remembers the answer."""
    if records.count < SHORT_LIST:
        return False
    world, cleared = thread.world, thread.block.cleared
    if records.edition and cleared[records.edition % EDITIONS] == records.edition:
        return True
    record = records.first
    while record and block_covers(thread, space, record):
        record = record.next
    if record:
        return False
    if not records.edition:
        world.editions += 1
        records.edition = world.editions
    cleared[records.edition % EDITIONS] = records.edition
    return True


@function
def _lanes_within(thread: Thread, epochs: Epochs, scope: U8) -> U32:
    """Give the record's lanes that are within `scope` of the thread.

    The lanes are in one warp, so only THREAD scope could tell them apart, and a thread's own accesses are
    covered.
    """
    return epochs.lanes if scope and distance(thread, epochs.thread) <= scope else 0
