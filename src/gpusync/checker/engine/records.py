"""Lists of past accesses. No thread is ever sampled away: the lanes of a warp share a record instead."""

from __future__ import annotations

from gpusync.checker.engine.clocks import block_covers, distance, first_uncovered, first_uncovered_of
from gpusync.checker.engine.codes import NOBODY
from gpusync.checker.engine.faults import report_race
from gpusync.checker.engine.items import Record, Records, Stamp, Stamps
from gpusync.checker.engine.pools import free, reuse
from gpusync.checker.engine.state import EDITIONS, Machine, Thread
from gpusync.checker.engine.tables import Site
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import size_of, u32, u64
from gpusync.frontends.python.primitives import trailing_zeros
from gpusync.ir.layout import U8, U32, U64, Bool

BYTE_BITS = 4
ALL_BYTES = (1 << BYTE_BITS) - 1
RECORD_LANES = 32
SEEN_SLOTS = 1 << 13
SHORT_LIST = 16
RACES_SOUGHT = 16
"""In one list, for one access. More would only find the same sites again, at a cost that is quadratic."""


@function
def what_of(site: U32, touched: U32) -> U32:
    return site << BYTE_BITS | touched


@function
def site_of(stamp: Stamp) -> U32:
    return stamp.what >> BYTE_BITS


@function
def try_merge(stamps: Stamps, thread: U32, tick: U32, what: U32) -> Bool:
    alike = (stamps.what == what) & (stamps.tick == tick) & (stamps.thread == thread - thread % RECORD_LANES)
    if alike:
        stamps.lanes |= u32(1) << thread % RECORD_LANES
    return alike


@function
def restamp(stamps: Stamps, thread: U32, tick: U32, what: U32) -> None:
    lane = thread % RECORD_LANES
    stamps.thread, stamps.lanes, stamps.tick, stamps.what = thread - lane, u32(1) << lane, tick, what


@function(inline=False)
def add(machine: Machine, records: Records, thread: U32, tick: U32, what: U32, keeps_oldest: Bool) -> None:
    """Of one thread's records at one site, a list needs only the newest, or only the oldest."""
    records.edition = 0
    if not records.first or not try_merge(records.first, thread, tick, what):
        restamp(push(machine, records, keeps_oldest), thread, tick, what)


@function(inline=False)
def push(machine: Machine, records: Records, keeps_oldest: Bool) -> Record:
    """A new first record, for the caller to fill in."""
    if records.count >= 2 * records.pruned + SHORT_LIST:
        if keeps_oldest:
            _reverse(records)
        _prune(machine, records)
        if keeps_oldest:
            _reverse(records)
    record = Record.at(reuse(machine, machine.records, size_of(Record)))
    record.next, records.first = records.first, record
    records.count += 1
    return record


@function
def _reverse(records: Records) -> None:
    record, records.first = records.first, Record.at(0)
    while record:
        following = record.next
        record.next, records.first = records.first, record
        record = following


@function
def _prune(machine: Machine, records: Records) -> None:
    """Keep each thread's first record of each site. A collision in `seen` only leaves a duplicate."""
    machine.prunings += 1
    record = records.first
    while record:
        seen = machine.seen[(record.thread // RECORD_LANES * 3 + record.what * 0x9E3779B1) % SEEN_SLOTS]
        if seen.pruning != machine.prunings or seen.thread != record.thread or seen.what != record.what:
            seen.pruning, seen.thread, seen.what, seen.lanes = machine.prunings, record.thread, record.what, 0
        record.lanes &= ~seen.lanes
        seen.lanes |= record.lanes
        record = record.next
    forget(machine, records, 0)
    records.pruned = records.count


@function(inline=False)
def forget(machine: Machine, records: Records, touched: U32) -> None:
    """Take these bytes out of each record, and drop those that are left with no bytes or no lanes."""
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
            free(machine.records, record.address)
        record = following
    records.pruned = min(records.pruned, records.count)


@function
def clear(machine: Machine, records: Records) -> None:
    if records.first:
        forget(machine, records, ALL_BYTES)


@function
def first_byte(word: U64, touched: U32) -> U64:
    """The address of the first of these bytes, in the word that holds the address `word`."""
    return word - word % 4 + u64(trailing_zeros(touched))


@function(inline=False)
def check_plain(
    thread: Thread, site: Site, writes: Bool, records: Records, are_writes: Bool, word: U64, touched: U32
) -> None:
    """Each of these plain accesses that touched the same bytes must have happened before."""
    if _is_cleared(thread, site.facet, records):
        return
    races = 0
    record = records.first
    while record and races < RACES_SOUGHT:
        if record.what & touched:
            other = first_uncovered(thread, site.facet, record)
            if other != NOBODY:
                address = first_byte(word, record.what & touched)
                report_race(thread, site, writes, site_of(record), other, are_writes, address)
                races += 1
        record = record.next
    thread.machine.steps += records.count >> 4


@function(inline=False)
def check_strong(
    thread: Thread, site: Site, writes: Bool, records: Records, are_writes: Bool, address: U64, reach: U8
) -> None:
    """Likewise, but for those within `reach` that are mutual with the access."""
    if _is_cleared(thread, site.facet, records):
        return
    machine = thread.machine
    races = 0
    record = records.first
    while record and races < RACES_SOUGHT:
        lanes = record.lanes & ~_lanes_within(
            thread, record, min(reach, machine.sites[site_of(record)].scope)
        )
        other = first_uncovered_of(thread, site.facet, record, lanes)
        if other != NOBODY:
            report_race(thread, site, writes, site_of(record), other, are_writes, address)
            races += 1
        record = record.next
    machine.steps += records.count >> 4


@function
def _is_cleared(thread: Thread, facet: U8, records: Records) -> Bool:
    """Whether a long list is all before the block's last barrier. One thread finds out for all of them."""
    if records.count < SHORT_LIST:
        return False
    machine, cleared = thread.machine, thread.block.cleared
    if records.edition and cleared[records.edition % EDITIONS] == records.edition:
        return True
    record = records.first
    while record and block_covers(thread, facet, record):
        record = record.next
    if record:
        return False
    if not records.edition:
        machine.editions += 1
        records.edition = machine.editions
    cleared[records.edition % EDITIONS] = records.edition
    return True


@function
def _lanes_within(thread: Thread, stamps: Stamps, scope: U8) -> U32:
    """A record's lanes are in one warp, so only THREAD tells them apart; and a thread covers itself."""
    return stamps.lanes if scope and distance(thread.machine, thread.number, stamps.thread) <= scope else 0
