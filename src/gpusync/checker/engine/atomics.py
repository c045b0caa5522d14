"""Strong accesses: atomic or volatile loads, stores and updates."""

from __future__ import annotations

from gpusync.checker.engine import histories, locations, messages, records
from gpusync.checker.engine.clocks import covers, distance
from gpusync.checker.engine.codes import NOBODY, Area, EventKind, SiteKind
from gpusync.checker.engine.fences import force_order
from gpusync.checker.engine.items import Cell, Entry
from gpusync.checker.engine.log import log_access
from gpusync.checker.engine.records import ALL_BYTES, what_of
from gpusync.checker.engine.regions import WORD, bytes_in_word, cell_at, host_address, locate, peek, poke
from gpusync.checker.engine.shadow import check_word, overflow_of
from gpusync.checker.engine.spins import note_change, note_poll, wake_waiters
from gpusync.checker.engine.stale import choose
from gpusync.checker.engine.state import Location, Thread
from gpusync.checker.engine.tables import Site
from gpusync.checker.engine.tries import join
from gpusync.checker.engine.updates import has_result, updated, would_write
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import U32, U64, Bool


@function(inline=False)
def access(thread: Thread, index: U32, vector: U64, offset: U64, operand: U64, expected: U64) -> U64:
    """The kernel calls this for each element, `offset` bytes into a vector. Gives the value read."""
    site = thread.machine.sites[index]
    if not locate(thread, site, vector):
        return 0
    region, thread.accessed = site.region, vector + offset
    target = host_address(thread, region, thread.accessed)
    old = peek(target, site.size)
    if region.area >= Area.LOCAL:
        if would_write(site, old, expected):
            _put(thread, site, target, old, updated(site, old, operand))
        return old

    cells = cell_at(thread, region, thread.accessed)
    location = _location(thread, site, cells)
    source = choose(thread, site, location, operand, expected) if thread.machine.is_stale else location.newest
    is_stale = source is not location.newest
    if is_stale:
        old = source.value
    writes = would_write(site, old, expected)
    value = updated(site, old, operand) if writes else old
    _take_effect(thread, site, cells, location, source, writes, old, value)

    changes = value != old and not is_stale
    if changes:
        _put(thread, site, target, old, value)
        wake_waiters(thread, location)
    if has_result(site):
        note_poll(thread, site, location, old, changes, is_stale)
    return old


@function
def _put(thread: Thread, site: Site, target: U64, old: U64, value: U64) -> None:
    poke(target, site.size, value)
    note_change(thread, site.region, old, value)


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
def _take_effect(
    thread: Thread,
    site: Site,
    cells: Cell,
    location: Location,
    source: Entry,
    writes: Bool,
    old: U64,
    value: U64,
) -> None:
    """`source` is the write that the access reads or comes next after, or null if the history is empty."""
    machine = thread.machine
    if machine.log:
        _log(thread, site, writes, value, source, location.newest)
    mutual = False
    if source and source.site != NOBODY:
        mutual = histories.is_mutual(thread, site.scope, source)
        _note_distance(thread, site, source)
    # An acquire comes first, since what it acquires may be what orders it after a plain write to its word.
    if has_result(site):
        messages.receive(thread, site, location, source.message if mutual else 0)
    if machine.forces_order:
        force_order(thread, location, writes)

    touched = bytes_in_word(thread.accessed, site.size)
    for word in range(1 + (site.size > WORD)):
        check_word(thread, site, writes, cells[word], thread.accessed + u64(word * WORD), touched, location)
    locations.check_own(thread, site, writes, location)

    if not writes:
        _add_read(thread, site, location, source, mutual)
        return
    if machine.is_stale and not source:
        source = histories.insert(machine, location, source, old)
    _add_write(thread, site, location, histories.insert(machine, location, source, value), mutual)


@function
def _add_read(thread: Thread, site: Site, location: Location, source: Entry, mutual: Bool) -> None:
    if source:
        histories.add_reader(thread, site, source, mutual)
    what = what_of(site.index, ALL_BYTES)
    records.add(thread.machine, location.loads, thread.number, thread.block.tick, what, False)


@function
def _add_write(thread: Thread, site: Site, location: Location, entry: Entry, mutual: Bool) -> None:
    """Only an update carries on the message before it; a store sends just its own thread's releases."""
    machine, before = thread.machine, entry.older
    entry.thread, entry.tick, entry.site = thread.number, thread.block.tick, site.index
    entry.event, entry.is_seq_cst = machine.last_event, site.is_seq_cst
    entry.is_update = site.kind != SiteKind.ATOMIC_STORE
    entry.linked = entry.is_update and mutual
    entry.message = messages.compose(thread, site, location)
    if entry.linked:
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
