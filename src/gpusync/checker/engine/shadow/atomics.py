"""Make strong accesses, which are atomic or volatile loads, stores and updates."""

from __future__ import annotations

from gpusync.checker.engine.order.agents import epoch_of
from gpusync.checker.engine.order.clocks import covers
from gpusync.checker.engine.order.fences import force_order
from gpusync.checker.engine.order.tries import join
from gpusync.checker.engine.regions import bytes_in_word, cell_at, host_address, locate, peek, poke
from gpusync.checker.engine.shadow import conflicts, locations, modification_order, patterns, records, tallies
from gpusync.checker.engine.shadow.records import what_of
from gpusync.checker.engine.shadow.stale import choose_write
from gpusync.checker.engine.shadow.updates import has_result, updated, would_write
from gpusync.checker.engine.shadow.words import check_word
from gpusync.checker.engine.state.cells import ALL_BYTES, Cell, Write
from gpusync.checker.engine.state.codes import NOBODY, Area, EventKind, Grain, SiteKind
from gpusync.checker.engine.state.log import log_access
from gpusync.checker.engine.state.sizes import WORD
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Location, Thread
from gpusync.checker.engine.threads.parking import note_change, note_poll, wake_waiters
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u32, u64
from gpusync.ir.layout import U8, U32, U64, Bool
from gpusync.ir.types import Scope


@function
def access(thread: Thread, index: U32, vector: U64, offset: U64, operand: U64, expected: U64) -> U64:
    """Access one element, `offset` bytes into a vector, and give the value that was read."""
    site = thread.grid.sites[index]
    if not locate(thread, site, vector):
        return 0
    region, thread.accessed = site.region, vector + offset
    target = host_address(thread, region, thread.accessed)
    if region.area >= Area.LOCAL:
        old = peek(target, site.size)
        if would_write(site, old, expected):
            _put(thread, site, target, site.size, old, updated(site, old, operand))
        return old

    cells = cell_at(thread, region, thread.accessed)
    if not tallies.try_add(thread, site, cells, operand):
        return _access_location(thread, site, cells, target, operand, expected)
    old = peek(target, WORD)
    _put(thread, site, target, WORD, old, u64(u32(old + operand)))
    if has_result(site):
        note_poll(thread, site, Location.at(0), old, True, False)
    return old


@function(inline=False)
def preview(thread: Thread, index: U32, vector: U64, offset: U64) -> U64:
    """The value that `access` will read from an element of a vector, which is never stale."""
    site = thread.grid.sites[index]
    if not locate(thread, site, vector):
        return 0
    return peek(host_address(thread, site.region, vector + offset), site.size)


@function(inline=False)
def _access_location(
    thread: Thread, site: Site, cells: Cell, target: U64, operand: U64, expected: U64
) -> U64:
    """`target` is where the bytes are kept."""
    region, old, location = site.region, peek(target, site.size), location_of(thread, site, cells)
    if region.grain and (region.grain == Grain.COARSE or site.kind >= SiteKind.UPDATE):
        location.widest = Scope.DEVICE
    source = (
        choose_write(thread, site, location, operand, expected)
        if thread.world.strategy.is_stale
        else location.newest
    )
    is_stale = source is not location.newest
    if is_stale:
        old = source.value
    writes = would_write(site, old, expected)
    value = updated(site, old, operand) if writes else old
    _take_effect(thread, site, cells, location, source, writes, old, value)

    changes = value != old and not is_stale
    if changes:
        _put(thread, site, target, site.size, old, value)
        wake_waiters(thread, location)
    if has_result(site):
        note_poll(thread, site, location, old, changes, is_stale)
    return old


@function
def _put(thread: Thread, site: Site, target: U64, size: U8, old: U64, value: U64) -> None:
    poke(target, size, value)
    note_change(thread, site.region, old, value)


@function
def location_of(thread: Thread, site: Site, cells: Cell) -> Location:
    world, address = thread.world, thread.accessed
    for word in range(1 + (site.size > WORD)):
        tallies.expand(thread, site, cells[word], address + u64(word * WORD))
    location = locations.find(world, cells, address, site.size, site.is_async_proxy, site.is_pair)
    if not location:
        location = locations.create(world, address, site.size, site.is_async_proxy, site.is_pair)
        for word in range(1 + (site.size > WORD)):
            locations.enlist(world, cells[word], address + u64(word * WORD), location)
    return location


@function
def _take_effect(
    thread: Thread,
    site: Site,
    cells: Cell,
    location: Location,
    source: Write,
    writes: Bool,
    old: U64,
    value: U64,
) -> None:
    """Synchronize, check for races, and record the access.

    `source` is the write that the access reads or follows, or null if the modification order is empty.
    """
    world = thread.world
    if world.log.entries:
        _log(thread, site, writes, value, source, location.newest)
    morally_strong = False
    if source and source.site != NOBODY:
        morally_strong = modification_order.is_morally_strong(
            thread, min(site.scope, location.widest), source
        )
        modification_order.note_distance(thread, site, source.thread, source.site)
    if not world.strategy.is_stale:
        conflicts.check(thread, site, writes, location)
    # The acquire comes before the check, since it may be what orders this access after a plain write.
    if has_result(site):
        patterns.receive(thread, site, location, source.release_clock if morally_strong else 0)
    if world.forced_level:
        force_order(thread, location, writes)

    touched = bytes_in_word(thread.accessed, site.size)
    for word in range(1 + (site.size > WORD)):
        check_word(thread, site, writes, cells[word], thread.accessed + u64(word * WORD), touched, location)
    locations.check_own(thread, site, writes, location)

    if not writes:
        _add_read(thread, site, location, source, morally_strong)
        return
    if world.strategy.is_stale and not source:
        source = modification_order.insert(world, location, source, old)
    _add_write(
        thread, site, location, modification_order.insert(world, location, source, value), morally_strong
    )


@function
def _add_read(thread: Thread, site: Site, location: Location, source: Write, morally_strong: Bool) -> None:
    if source:
        modification_order.add_reader(thread, site, source, morally_strong)
    what = what_of(site.index, ALL_BYTES)
    number, tick = epoch_of(thread, site)
    records.add(thread, location.loads, number, tick, what, False)


@function
def _add_write(thread: Thread, site: Site, location: Location, write: Write, morally_strong: Bool) -> None:
    """Fill in a new write. Only a morally strong update continues the previous write's release sequence."""
    world, before = thread.world, write.older
    write.thread, write.tick = epoch_of(thread, site)
    write.site, write.event, write.is_seq_cst = site.index, world.log.last_event, site.is_seq_cst
    write.is_update = site.kind != SiteKind.ATOMIC_STORE
    location.has_store |= not write.is_update
    write.linked = write.is_update and morally_strong
    write.release_clock = 0 if site.agent else patterns.compose(thread, site, location)
    if write.linked:
        write.release_clock = join(world, write.release_clock, before.release_clock)
    elif before and before.site != NOBODY:
        write.supersedes = covers(thread, site.space, before.thread, before.tick)
    if not world.strategy.is_stale:
        conflicts.note_write(thread, site, location, write)
    modification_order.shorten(thread, location, world.readable_writes)


@function(inline=False)
def _log(thread: Thread, site: Site, writes: Bool, value: U64, source: Write, newest: Write) -> None:
    kind: U32 = EventKind.READ
    if writes:
        kind = EventKind.WRITE if site.kind == SiteKind.ATOMIC_STORE else EventKind.UPDATE
    event = log_access(thread, site, kind, value)
    if newest:
        event.source, event.newest = source.event, newest.event
