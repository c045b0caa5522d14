"""Plain loads and stores. The kernel calls these for each element, `offset` bytes into a vector."""

from __future__ import annotations

from gpusync.checker.engine.codes import Area, EventKind
from gpusync.checker.engine.log import log_if_watched
from gpusync.checker.engine.regions import WORD, bytes_in_word, cell_at, host_address, locate, peek, poke
from gpusync.checker.engine.shadow import read_word, write_word
from gpusync.checker.engine.spins import note_change
from gpusync.checker.engine.state import Thread
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import U32, U64


@function(inline=False)
def load(thread: Thread, index: U32, vector: U64, offset: U64) -> U64:
    machine = thread.machine
    site = machine.sites[index]
    if not locate(thread, site, vector):
        return 0
    region, address = site.region, vector + offset
    thread.accessed = address
    value = peek(host_address(thread, region, address), site.size)
    if machine.log and region.area < Area.LOCAL:
        log_if_watched(thread, site, EventKind.READ, value)
    if region.records_reads:
        cells, touched = cell_at(thread, region, address), bytes_in_word(address, site.size)
        for word in range(1 + (site.size > WORD)):
            read_word(thread, site, cells[word], address + u64(word * WORD), touched)
    return value


@function(inline=False)
def store(thread: Thread, index: U32, vector: U64, offset: U64, value: U64) -> None:
    machine = thread.machine
    site = machine.sites[index]
    if not locate(thread, site, vector):
        return
    region, address = site.region, vector + offset
    thread.accessed = address
    target = host_address(thread, region, address)
    old = peek(target, site.size)
    poke(target, site.size, value)
    if old != value:
        note_change(thread, region, old, value)
    if region.area == Area.LOCAL:
        return
    if machine.log:
        log_if_watched(thread, site, EventKind.WRITE, value)
    cells, touched = cell_at(thread, region, address), bytes_in_word(address, site.size)
    for word in range(1 + (site.size > WORD)):
        write_word(thread, site, cells[word], address + u64(word * WORD), touched, old == value)
