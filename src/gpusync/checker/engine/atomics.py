"""Strong accesses: atomic or volatile loads, stores and updates."""

from __future__ import annotations

from gpusync.checker.engine import histories, locations, records
from gpusync.checker.engine.bags import acquire, release
from gpusync.checker.engine.clocks import covers, distance
from gpusync.checker.engine.codes import NOBODY, Area, EventKind, SiteKind
from gpusync.checker.engine.fences import force_order
from gpusync.checker.engine.log import log_access
from gpusync.checker.engine.pools import index_in
from gpusync.checker.engine.records import ALL_BYTES, what_of
from gpusync.checker.engine.regions import WORD, bytes_in_word, cell_at, host_address, locate, peek, poke
from gpusync.checker.engine.shadow import check_word, overflow_of
from gpusync.checker.engine.spins import note_change, note_poll, wake_waiters
from gpusync.checker.engine.stale import choose
from gpusync.checker.engine.state import Cell, Entry, Location, Site, Thread
from gpusync.checker.engine.tries import join, join_at, lookup
from gpusync.checker.engine.updates import updated
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import U32, U64, Bool

LOCATION_BITS = 24
"""Of a location's index in its pool, by which a thread's maps know it."""


@function(inline=False)
def access(thread: Thread, index: U32, vector: U64, offset: U64, operand: U64, expected: U64) -> U64:
    """The kernel calls this for each element, `offset` bytes into a vector. Gives the value read."""
    site = thread.machine.sites[index]
    if not locate(thread, site, vector):
        return 0
    region, address = site.region, vector + offset
    thread.accessed = address
    target = host_address(thread, region, address)
    old = peek(target, site.size)

    writes = site.kind != SiteKind.ATOMIC_LOAD and (site.kind != SiteKind.CAS or old == expected)
    value = old
    if writes:
        is_update = site.kind == SiteKind.UPDATE or site.kind == SiteKind.REDUCTION
        value = updated(site, old, operand) if is_update else operand
        poke(target, site.size, value)
        if value != old:
            note_change(thread, region, old, value)
    if region.area >= Area.LOCAL:
        return old
    return _order(thread, site, cell_at(thread, region, address), writes, old, value)


@function
def _order(thread: Thread, site: Site, cells: Cell, writes: Bool, old: U64, value: U64) -> U64:
    machine = thread.machine
    location = _location(thread, site, cells)
    source = newest = location.newest
    if machine.is_stale and site.kind == SiteKind.ATOMIC_LOAD:
        source = choose(thread, site, location)
        if source is not newest:
            old = value = source.value
    if machine.log:
        _log(thread, site, writes, value, source, newest)

    reads = site.kind != SiteKind.ATOMIC_STORE
    mutual = False
    if source and source.site != NOBODY:
        mutual = histories.is_mutual(thread, site.scope, source)
        _note_distance(thread, site, source)
    # An acquire comes first, since what it acquires may be what orders it after a plain write to its word.
    if reads and site.kind != SiteKind.REDUCTION:
        _receive(thread, site, location, source.message if mutual else 0)
    if machine.forces_order:
        force_order(thread, location, writes)

    touched = bytes_in_word(thread.accessed, site.size)
    for word in range(1 + (site.size > WORD)):
        check_word(thread, site, writes, cells[word], thread.accessed + u64(word * WORD), touched, location)
    locations.check_own(thread, site, writes, location)

    if writes:
        _write(thread, site, location, old, value, reads and mutual)
    else:
        if source:
            histories.add_reader(thread, site, source, mutual)
        what = what_of(site.index, ALL_BYTES)
        records.add(machine, location.loads, thread.number, thread.block.tick, what, False)
    if value != old:
        wake_waiters(thread, location)
    if reads and site.kind != SiteKind.REDUCTION:
        note_poll(thread, site, location, old, value != old, source is not newest)
    return old


@function
def _location(thread: Thread, site: Site, cells: Cell) -> Location:
    machine, address = thread.machine, thread.accessed
    location = locations.find(overflow_of(machine, cells), address, site.size)
    if not location:
        location = locations.create(thread, site.size)
        for word in range(1 + (site.size > WORD)):
            locations.enlist(overflow_of(machine, cells[word]), address + u64(word * WORD), location)
    return location


@function
def _key(thread: Thread, location: Location) -> U32:
    return index_in(thread.machine.locations, location.address, Location)


@function
def _receive(thread: Thread, site: Site, location: Location, message: U32) -> None:
    """PTX ISA 8.8: an acquire pattern ends in this read, a later one of this location, or a fence."""
    machine = thread.machine
    if machine.has_acquire_fences:
        thread.pending = join(machine, thread.pending, message)
    if site.acquires:
        acquire(thread, site, message)
        acquire(thread, site, lookup(machine, thread.observed, _key(thread, location), LOCATION_BITS))
    if site.remembers and message:
        thread.observed = join_at(machine, thread.observed, _key(thread, location), LOCATION_BITS, message)


@function
def _message(thread: Thread, site: Site, location: Location) -> U32:
    """A release pattern starts at this write, an earlier one of the thread's to this location, or a fence."""
    machine = thread.machine
    released = lookup(machine, thread.released, _key(thread, location), LOCATION_BITS)
    if site.releases:
        released = release(thread, site, released)
        if site.leaves_release:
            thread.released = join_at(
                machine, thread.released, _key(thread, location), LOCATION_BITS, released
            )
    return join(machine, thread.fenced, released)


@function
def _write(thread: Thread, site: Site, location: Location, old: U64, value: U64, linked: Bool) -> None:
    machine = thread.machine
    if machine.is_stale and not location.newest:
        histories.append(machine, location, old)
    entry = histories.append(machine, location, value)
    entry.thread, entry.tick, entry.site = thread.number, thread.block.tick, site.index
    entry.event, entry.linked, entry.is_seq_cst = machine.last_event, linked, site.is_seq_cst
    entry.message = _message(thread, site, location)
    before = entry.older
    if linked:
        entry.message = join(machine, entry.message, before.message)
    elif before and before.site != NOBODY:
        entry.supersedes = covers(thread, site.facet, before.thread, before.tick)
    histories.shorten(machine, location, machine.history)


@function
def _note_distance(thread: Thread, site: Site, source: Entry) -> None:
    apart = distance(thread.machine, thread.number, source.thread)
    other = thread.machine.sites[source.site]
    site.widest, other.widest = max(site.widest, apart), max(other.widest, apart)


@function(inline=False)
def _log(thread: Thread, site: Site, writes: Bool, value: U64, source: Entry, newest: Entry) -> None:
    kind: U32 = EventKind.READ
    if writes:
        kind = EventKind.WRITE if site.kind == SiteKind.ATOMIC_STORE else EventKind.UPDATE
    event = log_access(thread, site, kind, value)
    if newest:
        event.source, event.newest = source.event, newest.event
