"""Make plain loads and stores. A kernel calls these for each element, `offset` bytes into a vector."""

from __future__ import annotations

from gpusync.checker.engine.regions import (
    WORD,
    bytes_in_word,
    cell_at,
    host_address,
    locate,
    locate_element,
    peek,
    poke,
)
from gpusync.checker.engine.shadow.definedness import note_read, note_write
from gpusync.checker.engine.shadow.words import is_left_to_others, read_word, write_word
from gpusync.checker.engine.state.codes import Area, EventKind
from gpusync.checker.engine.state.log import log_if_watched
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Thread, World
from gpusync.checker.engine.threads.parking import note_change
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import U8, U32, U64, Bool


@function(inline=False)
def load(thread: Thread, index: U32, vector: U64, offset: U64) -> U64:
    site = thread.grid.sites[index]
    if not locate(thread, site, vector) and not locate_element(thread, site, vector + offset):
        return 0
    # Most accesses are of one word, and a copy of the code for that size needs no further test of it.
    if site.size == WORD:
        return _load(thread, site, vector + offset, WORD)
    return _load(thread, site, vector + offset, site.size)


@function
def _load(thread: Thread, site: Site, address: U64, size: U8) -> U64:
    world, region = thread.world, site.region
    thread.accessed = address
    target = host_address(thread, region, address)
    value = peek(target, size)
    note_read(thread, site, target, size)
    if site.is_counted and not _is_used(world):
        return value
    if world.log.entries and region.area < Area.LOCAL:
        log_if_watched(thread, site, EventKind.READ, value)
    if region.records_reads:
        cells, touched = cell_at(thread, region, address), bytes_in_word(address, size)
        if site.is_broadcast and is_left_to_others(thread, site, cells, address, touched):
            return value
        for word in range(1 + (size > WORD)):
            read_word(thread, site, cells[word], address + u64(word * WORD), touched)
    return value


@function
def _is_used(world: World) -> Bool:
    """Count an access, and say whether an earlier pass has shown that its value is used."""
    tracking = world.tracking
    tracking.loads += 1
    return tracking.loads <= tracking.judged_loads and tracking.used[tracking.loads - 1] != 0


@function(inline=False)
def store(thread: Thread, index: U32, vector: U64, offset: U64, value: U64) -> None:
    site = thread.grid.sites[index]
    if not locate(thread, site, vector):
        return
    if site.size == WORD:
        _store(thread, site, vector + offset, WORD, value)
    else:
        _store(thread, site, vector + offset, site.size, value)


@function
def _store(thread: Thread, site: Site, address: U64, size: U8, value: U64) -> None:
    world, region = thread.world, site.region
    thread.accessed = address
    target = host_address(thread, region, address)
    old = peek(target, size)
    poke(target, size, value)
    note_write(site, target, size)
    if old != value:
        note_change(thread, region, old, value)
    if site.is_counted:
        world.tracking.is_discarded = not _is_used(world)
    if region.area == Area.LOCAL:
        return
    if world.log.entries:
        log_if_watched(thread, site, EventKind.WRITE, value)
    _record_store(thread, site, address, size, old == value)


@function(inline=False)
def check_store(thread: Thread, site: Site, address: U64) -> None:
    """Judge a store that the host has already made."""
    if locate(thread, site, address):
        thread.accessed = address
        _record_store(thread, site, address, site.size, False)


@function
def _record_store(thread: Thread, site: Site, address: U64, size: U8, is_same: Bool) -> None:
    cells, touched = cell_at(thread, site.region, address), bytes_in_word(address, size)
    for word in range(1 + (size > WORD)):
        write_word(thread, site, cells[word], address + u64(word * WORD), touched, is_same)
