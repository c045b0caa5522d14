"""Make plain loads and stores: of a whole vector, or of one element that lies `offset` bytes into it."""

from __future__ import annotations

from gpusync.checker.engine.regions import (
    bytes_in_word,
    cell_at,
    host_address,
    locate,
    locate_element,
    peek,
    poke,
)
from gpusync.checker.engine.shadow.definedness import EVERY_BIT, note_read, note_write
from gpusync.checker.engine.shadow.words import (
    is_left_to_others,
    read_word,
    read_words,
    write_word,
    write_words,
)
from gpusync.checker.engine.state.cells import ALL_BYTES
from gpusync.checker.engine.state.codes import Area, EventKind
from gpusync.checker.engine.state.log import log_if_watched
from gpusync.checker.engine.state.sizes import WORD
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Thread, World
from gpusync.checker.engine.threads.parking import note_change
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import U8, U32, U64, Bool

PAIR = 2 * WORD
"""Every vector of words is a whole number of these."""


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
        if size == WORD:
            read_word(thread, site, cells, address, touched)
        else:
            read_words(thread, site, cells, address, size)
    return value


@function(inline=False)
def load_vector(thread: Thread, index: U32, vector: U64, values: U64) -> None:
    """Load a vector, whose elements are whole words, into the bytes at `values`."""
    site = thread.grid.sites[index]
    if not _is_one_access(thread, site, vector):
        for offset in range(0, site.extent, site.size):
            poke(values + u64(offset), site.size, load(thread, index, vector, u64(offset)))
        return
    region, thread.accessed = site.region, vector
    target = host_address(thread, region, vector)
    for offset in range(0, site.extent, PAIR):
        poke(values + u64(offset), PAIR, peek(target + u64(offset), PAIR))
        note_read(thread, site, target + u64(offset), PAIR)
    if region.records_reads:
        cells = cell_at(thread, region, vector)
        if not site.is_broadcast or not is_left_to_others(thread, site, cells, vector, ALL_BYTES):
            read_words(thread, site, cells, vector, site.extent)


@function
def _is_one_access(thread: Thread, site: Site, vector: U64) -> Bool:
    """Whether the vector lies in an array, and no log, taint or proof of a hang needs its single elements."""
    world = thread.world
    is_followed = site.is_counted or world.log.entries.address != 0 or world.proof.is_under_way
    return not is_followed and locate(thread, site, vector)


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
    changes = _put(thread, site, host_address(thread, region, address), size, value)
    if site.is_counted:
        world.tracking.is_discarded = not _is_used(world)
    if region.area == Area.LOCAL:
        return
    if world.log.entries:
        log_if_watched(thread, site, EventKind.WRITE, value)
    _record_store(thread, site, address, size, not changes)


@function
def _put(thread: Thread, site: Site, target: U64, size: U8, value: U64) -> Bool:
    """Write an element where its bytes are kept, and say whether that changed them."""
    old = peek(target, size)
    poke(target, size, value)
    note_write(site, target, size)
    if old != value:
        note_change(thread, site.region, old, value)
    return old != value


@function(inline=False)
def store_vector(thread: Thread, index: U32, vector: U64, values: U64) -> None:
    """Store a vector, whose elements are whole words, from the bytes at `values`."""
    site = thread.grid.sites[index]
    if not _is_one_access(thread, site, vector):
        for offset in range(0, site.extent, site.size):
            store(thread, index, vector, u64(offset), peek(values + u64(offset), site.size))
        return
    region, same = site.region, u64(0)
    target = host_address(thread, region, vector)
    for offset in range(0, site.extent, site.size):
        thread.accessed = vector + u64(offset)
        if not _put(thread, site, target + u64(offset), site.size, peek(values + u64(offset), site.size)):
            same |= u64(site.size // WORD * 2 - 1) << offset // WORD
    if region.area != Area.LOCAL:
        write_words(thread, site, cell_at(thread, region, vector), vector, site.extent, same)


@function(inline=False)
def check_store(thread: Thread, site: Site, address: U64) -> None:
    """Judge a store that the host has already made."""
    if locate(thread, site, address):
        thread.accessed = address
        _record_store(thread, site, address, site.size, False)


@function
def _record_store(thread: Thread, site: Site, address: U64, size: U8, is_same: Bool) -> None:
    cells = cell_at(thread, site.region, address)
    if size == WORD:
        write_word(thread, site, cells, address, ALL_BYTES, is_same)
    else:
        write_words(thread, site, cells, address, size, u64(EVERY_BIT if is_same else 0))
