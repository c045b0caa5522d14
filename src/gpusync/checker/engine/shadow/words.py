"""Check an access against the shadow of one word, and record it there if it is plain."""

from __future__ import annotations

from gpusync.checker.engine.faults import report, report_race
from gpusync.checker.engine.order.agents import epoch_of
from gpusync.checker.engine.order.clocks import covers, first_uncovered, is_in_grid
from gpusync.checker.engine.regions import bytes_in_word
from gpusync.checker.engine.shadow import locations, records, tallies
from gpusync.checker.engine.shadow.overflows import (
    existing_overflow,
    first_location,
    has_overflow,
    overflow_of,
)
from gpusync.checker.engine.shadow.races import judge, judge_lanes
from gpusync.checker.engine.shadow.records import first_byte, site_of, what_of
from gpusync.checker.engine.state.cells import ALL_BYTES, Cell, Epoch, Record
from gpusync.checker.engine.state.codes import ASYNCHRONOUS, LANE_BITS, NOBODY, Reason
from gpusync.checker.engine.state.log import unique_address
from gpusync.checker.engine.state.pools import fill, free
from gpusync.checker.engine.state.sizes import WORD
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Location, Thread, World
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import size_of, u32, u64
from gpusync.frontends.python.primitives import static_range, trailing_zeros
from gpusync.ir.layout import I64, U8, U32, U64, Bool, Ptr

_SCATTER = 0x9E37_79B1
_PARTS = Cell.layout().size // 8


@function
def read_word(thread: Thread, site: Site, cell: Cell, word: U64, touched: U32) -> None:
    """Check and record a plain load of the `touched` bytes of the word that holds the address `word`."""
    if _is_unordered(thread, site, cell.write, touched):
        _race_with_write(thread, site, False, cell, word, touched)
    if cell.more:
        _check_more(thread, site, False, cell, word, touched, Location.at(0))

    if site.is_noncoherent:
        _check_unwritten(thread, site, cell, word, touched)

    read, what = cell.read, what_of(site.index, touched)
    number, tick = epoch_of(thread, site)
    if read.what & ALL_BYTES:
        if records.try_merge(read, number, tick, what):
            return
        # The new read replaces a read that happened before it, since any later write must follow both.
        if read.what & ALL_BYTES & ~touched or first_uncovered(thread, site.space, read) != NOBODY:
            _spill_read(thread, cell)
    records.set_epoch(read, number, tick, what)


@function(inline=False)
def read_words(thread: Thread, site: Site, cells: Cell, start: U64, size: U8) -> None:
    """As `read_word`, for any number of bytes."""
    _access_words(thread, site, False, cells, start, size, 0)


@function(inline=False)
def write_words(thread: Thread, site: Site, cells: Cell, start: U64, size: U8, same: U64) -> None:
    """As `write_word`, for any number of bytes. `same` has a bit for each word that is left as it was."""
    _access_words(thread, site, True, cells, start, size, same)


@function
def _access_words(
    thread: Thread, site: Site, writes: Bool, cells: Cell, start: U64, size: U8, same: U64
) -> None:
    """Access each word in turn.

    The words of a vector usually have equal cells, so the first word's new cell can be copied to the rest.
    Once the run has a fault, each word is checked by itself, so that the fault's cases are counted.
    """
    first, touched = Ptr[U64].at(cells.address), bytes_in_word(start, size)
    past, is_model = (first[0], first[1], first[2], first[3]), not cells.more
    for index in range(max(size // WORD, 1)):
        own, word, is_same = Ptr[U64].at(cells[index].address), start + u64(index * WORD), same >> index & 1
        differences = is_same ^ same & 1
        for part in static_range(_PARTS):
            differences |= own[part] ^ past[part]
        if index and is_model and not differences:
            for part in static_range(_PARTS):
                own[part] = first[part]
            continue
        thread.accessed = word & ~u64(site.size - 1)
        if writes:
            write_word(thread, site, cells[index], word, touched, is_same != 0)
        else:
            read_word(thread, site, cells[index], word, touched)
        is_model &= not cells.more and not thread.world.has_fault


@function
def is_left_to_others(thread: Thread, site: Site, cell: Cell, word: U64, touched: U32) -> Bool:
    """Whether this lane may skip the check of a read that its whole warpgroup makes and has recorded already.

    In each warp, a hash of the vector's address picks the four lanes that do check it.
    """
    picked = u32(word & ~u64(site.extent - 1)) * u32(_SCATTER) >> 29
    if picked == thread.lane >> 2 or cell.read.what != what_of(site.index, touched):
        return False
    number, tick = epoch_of(thread, site)
    return cell.read.thread == number and cell.read.tick == tick


@function
def write_word(thread: Thread, site: Site, cell: Cell, word: U64, touched: U32, is_same: Bool) -> None:
    """Check and record a plain store, which then stands for all earlier accesses to its bytes.

    `is_same` says that the store left those bytes as they were.
    """
    write, what = cell.write, what_of(site.index, touched)
    is_replica = (
        site.is_replicated and site.region.is_scratch and (site_of(write) == site.index or cell.more != 0)
    )
    if is_replica or (is_same and not site.agent):
        _excuse_writes(thread, site, cell, word, touched, is_same)
    thread.world.is_rewriting = is_same
    check_word(thread, site, True, cell, word, touched, Location.at(0))
    thread.world.is_rewriting = False
    cell.read.what &= ~touched
    if has_overflow(cell):
        overflow = existing_overflow(thread.world, cell)
        records.forget(thread.world, overflow.reads, touched)
        records.forget(thread.world, overflow.writes, touched)

    write.what &= ~touched
    if write.what & ALL_BYTES:
        overflow = overflow_of(thread.world, cell)
        records.add(thread, overflow.writes, write.thread, write.tick, write.what, False)
    write.thread, write.tick = epoch_of(thread, site)
    write.what = what


@function
def check_word(
    thread: Thread, site: Site, writes: Bool, cell: Cell, word: U64, touched: U32, own: Location
) -> None:
    """Check an access against the word's earlier accesses, except those of its `own` location, if any."""
    if _is_unordered(thread, site, cell.write, touched):
        _race_with_write(thread, site, writes, cell, word, touched)
    if writes and cell.read.what & touched:
        read = cell.read
        if first_uncovered(thread, site.space, read) != NOBODY:
            judge_lanes(thread, site, True, read, read.lanes, False, first_byte(word, read.what & touched))
    if cell.more:
        _check_more(thread, site, writes, cell, word, touched, own)


@function
def _is_unordered(thread: Thread, site: Site, write: Epoch, touched: U32) -> Bool:
    return write.what & touched != 0 and not covers(thread, site.space, write.thread, write.tick)


@function(inline=False)
def _race_with_write(thread: Thread, site: Site, writes: Bool, cell: Cell, word: U64, touched: U32) -> None:
    write = cell.write
    address = first_byte(word, write.what & touched)
    judge(thread, site, writes, site_of(write), write.thread, write.tick, True, address)


@function(inline=False)
def _check_more(
    thread: Thread, site: Site, writes: Bool, cell: Cell, word: U64, touched: U32, own: Location
) -> None:
    tallies.expand(thread, site, cell, word)
    if has_overflow(cell):
        overflow = existing_overflow(thread.world, cell)
        if overflow.writes.first:
            records.check_plain(thread, site, writes, overflow.writes, True, word, touched)
        if writes and overflow.reads.first:
            records.check_plain(thread, site, writes, overflow.reads, False, word, touched)
    first = first_location(thread.world, cell)
    if first and (first is not own or locations.following(first, word)):
        locations.check_others(thread, site, writes, cell, word, own)


@function(inline=False)
def _check_unwritten(thread: Thread, site: Site, cell: Cell, word: U64, touched: U32) -> None:
    """Report a noncoherent load of what this grid wrote.

    It may miss any such write, even its own thread's.
    """
    write, address = cell.write, first_byte(word, touched)
    if write.what & touched and is_in_grid(thread.grid, write.thread):
        report_race(thread, site, False, site_of(write), write.thread, True, address)
    record = _more_writes(thread.world, cell)
    while record:
        if record.what & touched and is_in_grid(thread.grid, _writer(record)):
            report_race(thread, site, False, site_of(record), _writer(record), True, address)
        record = record.next
    location = first_location(thread.world, cell)
    while location:
        newest = location.newest
        if newest and is_in_grid(thread.grid, newest.thread) and locations.overlaps(thread, site, location):
            report_race(thread, site, False, newest.site, newest.thread, True, address)
        location = locations.following(location, word)


@function
def _more_writes(world: World, cell: Cell) -> Record:
    return existing_overflow(world, cell).writes.first if has_overflow(cell) else Record.at(0)


@function
def _writer(record: Record) -> U32:
    return record.thread + u32(trailing_zeros(record.lanes))


@function(inline=False)
def _spill_read(thread: Thread, cell: Cell) -> None:
    read, reads = cell.read, overflow_of(thread.world, cell).reads
    record, reads.edition = reads.first, 0
    if record and record.thread == read.thread and record.tick == read.tick and record.what == read.what:
        record.lanes |= read.lanes
    else:
        record = records.push(thread, reads, read.what, False)
        record.thread, record.lanes, record.tick, record.what = read.thread, read.lanes, read.tick, read.what


@function(inline=False)
def _excuse_writes(thread: Thread, site: Site, cell: Cell, word: U64, touched: U32, is_same: Bool) -> None:
    """Clear the earlier writes that this store may replace without a race, although they are unordered."""
    write = cell.write
    if write.what & touched and _is_excused(thread, site, write, write.thread, word, is_same):
        write.what &= ~touched
    record = _more_writes(thread.world, cell)
    while record:
        if record.what & touched and _is_excused(thread, site, record, _writer(record), word, is_same):
            record.what &= ~touched
        record = record.next


@function
def _is_excused(thread: Thread, site: Site, write: Epoch, other: U32, word: U64, is_same: Bool) -> Bool:
    if write.tick >= ASYNCHRONOUS or covers(thread, site.space, other, write.tick):
        return False
    if site.region.is_scratch:
        return is_same or site_of(write) == site.index
    # Compilers store a value that a whole warp holds by letting every lane store it, so that is no race.
    is_twin = site_of(write) == site.index and (other ^ thread.number) >> LANE_BITS == 0
    if not is_twin:
        return False
    report(thread, site, Reason.SAME_VALUE, site.index, other, unique_address(thread, word))
    return True


@function(inline=False)
def wipe(world: World, cells: Cell, count: I64) -> None:
    """Forget all accesses to the shared memory of a cluster that has left. `cells` starts at an even word."""
    for index in range(count):
        locations.destroy_all(world, cells[index], u64(index * WORD))
        if has_overflow(cells[index]):
            overflow = existing_overflow(world, cells[index])
            records.clear(world, overflow.writes)
            records.clear(world, overflow.reads)
            free(world.overflows, overflow.address)
    fill(cells.address, 0, count * size_of(Cell))
    world.scheduler.steps += count >> 6
