"""Find the memory behind an address, or refuse the access. No pointer of a kernel's is ever followed."""

from __future__ import annotations

from gpusync.checker.engine.clocks import GLOBAL, SHARED
from gpusync.checker.engine.codes import Area, Outcome, Reason, SiteKind
from gpusync.checker.engine.faults import refuse
from gpusync.checker.engine.items import Cell
from gpusync.checker.engine.log import unique_address
from gpusync.checker.engine.pools import copy_bytes, halt
from gpusync.checker.engine.state import Machine, Thread
from gpusync.checker.engine.tables import Region, Site
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import size_of
from gpusync.ir.layout import U8, U16, U32, U64, Bool, Ptr

WORD = 4


@function
def locate(thread: Thread, site: Site, address: U64) -> Bool:
    """Make `site.region` the one that holds the vector at `address`. False if the thread has stopped."""
    unusual = (address - site.start >= site.room) | (address & site.extent - 1 != 0) | thread.is_stopped
    return not unusual or _search(thread, site, address)


@function(inline=False)
def _search(thread: Thread, site: Site, address: U64) -> Bool:
    if thread.is_stopped:
        return False
    machine = thread.machine
    site.reached = True
    region = _last_from(machine, address)
    writes = site.kind != SiteKind.LOAD and site.kind != SiteKind.ATOMIC_LOAD
    reason = _objection(thread, site, region, address, writes)
    if reason:
        refuse(thread, site, reason, unique_address(thread, address))
        return False

    if writes and region.copy:
        if region.was_read and not region.records_reads:
            machine.restart_for = region
            halt(machine, Outcome.RESTART)
            return False
        copy_bytes(region.copy, region.data + region.start, region.size)
        region.data, region.copy, region.records_reads = region.copy - region.start, 0, True
    region.was_read |= site.kind == SiteKind.LOAD

    site.region, site.start, site.room = region, region.start, region.size - site.extent + 1
    site.facet = SHARED if machine.splits_spaces and region.area == Area.SHARED else GLOBAL
    if region.area == Area.SHARED and machine.cluster_blocks > 1:
        site.room = 0  # Each access must ask again whether that block is still there.
    return True


@function
def _last_from(machine: Machine, address: U64) -> Region:
    """The last region that starts at or before `address`, or else the first."""
    low, high = 0, machine.region_count
    while high - low > 1:
        middle = (low + high) >> 1
        if machine.regions[middle].start <= address:
            low = middle
        else:
            high = middle
    return machine.regions[low]


@function
def _objection(thread: Thread, site: Site, region: Region, address: U64, writes: Bool) -> U32:
    offset = address - region.start
    if offset >= region.size or region.size - offset < site.extent:
        return Reason.OUT_OF_RANGE
    if address & site.extent - 1:
        return Reason.MISALIGNED
    if site.area != Area.ANY and site.area != min(region.area, Area.LOCAL):
        return Reason.WRONG_SPACE
    if writes and region.area == Area.PARAMETERS:
        return Reason.READ_ONLY
    if region.area == Area.SHARED and not thread.block.cluster.blocks[region.rank].live_warps:
        return Reason.BLOCK_EXITED
    return 0


@function
def host_address(thread: Thread, region: Region, address: U64) -> U64:
    if region.area == Area.LOCAL:
        return thread.locals + region.data + address
    return _storage(thread, region) + region.data + address


@function
def cell_at(thread: Thread, region: Region, address: U64) -> Cell:
    """Only global and shared memory have cells."""
    return Cell.at(_storage(thread, region) + region.shadow + address // WORD * size_of(Cell))


@function
def _storage(thread: Thread, region: Region) -> U64:
    return thread.block.storage if region.area == Area.SHARED else 0


@function
def bytes_in_word(address: U64, size: U8) -> U32:
    """A bit for each byte of a word that an access touches."""
    return 15 if size >= WORD else (1 << size) - 1 << address % WORD


@function
def peek(address: U64, size: U8) -> U64:
    if size == 4:
        return Ptr[U32].at(address)[0]
    if size == 8:
        return Ptr[U64].at(address)[0]
    return Ptr[U16].at(address)[0] if size == 2 else Ptr[U8].at(address)[0]


@function
def poke(address: U64, size: U8, value: U64) -> None:
    if size == 4:
        Ptr[U32].at(address)[0] = value
    elif size == 8:
        Ptr[U64].at(address)[0] = value
    elif size == 2:
        Ptr[U16].at(address)[0] = value
    else:
        Ptr[U8].at(address)[0] = value
