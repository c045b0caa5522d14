"""Find the memory behind an address, or refuse the access. A kernel's pointer is never dereferenced."""

from __future__ import annotations

from typing import Any

from gpusync.checker.engine.faults import refuse, report, report_race
from gpusync.checker.engine.order.clocks import covers, precedes_grid, shared_part
from gpusync.checker.engine.order.views import COARSE, FENCED_GLOBAL, FENCED_SHARED, GLOBAL, MAPS, TENSOR
from gpusync.checker.engine.state.cells import BYTE_BITS, Cell
from gpusync.checker.engine.state.codes import HOST, NOBODY, Area, Grain, Outcome, Reason, SiteKind
from gpusync.checker.engine.state.log import unique_address
from gpusync.checker.engine.state.pools import copy_bytes, halt
from gpusync.checker.engine.state.sizes import WORD
from gpusync.checker.engine.state.tables import Region, Site
from gpusync.checker.engine.state.taints import Straying
from gpusync.checker.engine.state.world import Grid, Thread, World
from gpusync.checker.engine.visits import is_remote, note_visit
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import size_of, u32
from gpusync.ir.layout import I64, U8, U16, U32, U64, Bool, Ptr

NEAR = 4096
"""A load that is further than this from every array may fault on a GPU, even if its value is never used."""


@function
def locate(thread: Thread, site: Site, address: U64) -> Bool:
    """Make `site.region` the region that holds the vector at `address`.

    Give False if the thread has stopped, or if the site may stray and the vector is not all in an array.
    """
    unusual = (address - site.start >= site.room) | (address & site.extent - 1 != 0) | thread.is_stopped
    unusual |= site.visitors & thread.rank_bit != 0
    return not unusual or _search(thread, site, address)


@function(inline=False)
def _search(thread: Thread, site: Site, address: U64) -> Bool:
    if thread.is_stopped:
        return False
    world, grid = thread.world, thread.grid
    site.reached = True
    region = private_region(grid, address)
    if address - region.start >= region.size and world.region_count:
        region = global_region(world, address)
    writes = site.kind != SiteKind.LOAD and site.kind != SiteKind.ATOMIC_LOAD
    reason = _objection(thread, site, region, address, writes)
    if reason == Reason.OUT_OF_RANGE and site.straying and _is_near(thread, site, address):
        return False
    if reason:
        refuse(thread, site, reason, unique_address(thread, address))
        return False
    if region.copy and not _preserve(world, region, writes):
        return False
    region.was_read |= site.kind == SiteKind.LOAD
    region.was_accessed = True
    if region.is_mapped and site.kind > SiteKind.STORE and grid.device != HOST:
        world.has_mapped_atomics = True

    site.region, site.start, site.room = region, region.start, region.size - site.extent + 1
    site.space, site.visitors = _space(thread, site, region), 0
    if region.area == Area.SHARED:
        site.visitors = ~(u32(1) << region.rank)
        if is_remote(thread, region):
            note_visit(thread, site, region, address)
    # With `room` at 0 the site searches again at each access, since the answer may differ by thread or time.
    if region.lifetime.what and not precedes_grid(thread, region.lifetime.thread):
        site.room = 0
        check_lifetime(thread, site, writes, address)
    elif region.lifetime.what and _shares_sites(world, grid):
        site.room = 0
    return True


@function
def _space(thread: Thread, site: Site, region: Region) -> U8:
    if region.grain == Grain.COARSE:
        return COARSE
    if not site.is_async_proxy:
        return shared_part(thread) if region.area == Area.SHARED else GLOBAL
    if region.area == Area.SHARED:
        return TENSOR if region.is_tensor_memory else FENCED_SHARED
    return MAPS if site.reads_map else FENCED_GLOBAL


@function
def _is_near(thread: Thread, site: Site, address: U64) -> Bool:
    world, grid, beyond = thread.world, thread.grid, address + NEAR
    region = private_region(grid, beyond)
    if beyond - region.start >= region.size + 2 * NEAR and world.region_count:
        region = global_region(world, beyond)
    is_live = region.size != 0 and not region.is_freed
    return is_live and beyond - region.start < region.size + 2 * NEAR and address & site.extent - 1 == 0


@function(inline=False)
def locate_element(thread: Thread, site: Site, address: U64) -> Bool:
    """Find the region of one element of a vector that has strayed. Give False if the element has too."""
    extent, site.extent = site.extent, site.size
    found = _search(thread, site, address)
    site.extent, site.room = extent, 0
    if not found and not thread.is_stopped:
        thread.accessed, thread.world.tracking.has_strayed = address, True
        if site.straying == Straying.REPORTED:
            report(thread, site, Reason.OUT_OF_RANGE, NOBODY, NOBODY, unique_address(thread, address))
    return found


@function
def region_at(regions: Any, count: I64, address: U64) -> Any:
    """The last region that starts at or before `address`, or else the first. The sweep's regions work too."""
    while count > 1:
        half = count >> 1
        regions, count = regions[half] if regions[half].start <= address else regions, count - half
    return regions


@function
def global_region(world: World, address: U64) -> Region:
    region: Region = region_at(world.regions, world.region_count, address)
    return region


@function
def private_region(grid: Grid, address: U64) -> Region:
    region: Region = region_at(grid.regions, grid.region_count, address)
    return region


@function
def _objection(thread: Thread, site: Site, region: Region, address: U64, writes: Bool) -> U32:
    offset = address - region.start
    if offset >= region.size or region.size - offset < site.extent:
        return Reason.OUT_OF_RANGE
    if region.is_freed and covers(thread, GLOBAL, region.lifetime.thread, region.lifetime.tick):
        return Reason.OUT_OF_RANGE
    if address & site.extent - 1:
        return Reason.MISALIGNED
    if site.area != Area.ANY and site.area != min(region.area, Area.LOCAL):
        return Reason.WRONG_SPACE
    if not region.owners & thread.grid.reaches:
        return Reason.NO_PEER_ACCESS
    if writes and region.area == Area.PARAMETERS:
        return Reason.READ_ONLY
    if region.area == Area.SHARED and not thread.block.cluster.blocks[region.rank].live_warps:
        return Reason.BLOCK_EXITED
    return 0


@function
def _preserve(world: World, region: Region, writes: Bool) -> Bool:
    """Keep the region's initial contents for other runs. Give False if this run has to start again.

    A live run works on the program's memory and saves a copy. For mapped memory it does so at any access,
    since the host may write there at any time. Any other run leaves the original alone, and works on the
    copy.
    """
    if not writes and not (world.is_live and region.is_mapped):
        return True
    if not require_reads(world, region):
        return False
    copy_bytes(region.copy, region.data + region.start, region.size)
    if region.to_defined:
        copy_bytes(region.copy + region.size, region.data + region.start + region.to_defined, region.size)
    if not world.is_live:
        region.data = region.copy - region.start
        region.to_defined = region.size if region.to_defined else region.to_defined
    region.copy, region.records_reads = 0, True
    return True


@function
def require_reads(world: World, region: Region) -> Bool:
    """Whether all the reads of the region have been recorded. If not, the run ends, to start again."""
    if region.was_read and not region.records_reads:
        world.restart_for = region
        halt(world, Outcome.RESTART)
        return False
    return True


@function
def forget_regions(grid: Grid) -> None:
    """Make each of the grid's sites look up its region again at its next access."""
    for index in range(grid.site_count):
        grid.sites[index].room = 0


@function
def _shares_sites(world: World, grid: Grid) -> Bool:
    """Whether another launch of the same code is running."""
    other = world.scheduler.running
    while other and (other is grid or other.sites is not grid.sites):
        other = other.next
    return other.address != 0


@function
def check_lifetime(thread: Thread, site: Site, writes: Bool, address: U64) -> None:
    """An access races with a stream-ordered allocation or freeing of its region that is not before it."""
    lifetime = site.region.lifetime
    if lifetime.what and not covers(thread, GLOBAL, lifetime.thread, lifetime.tick):
        report_race(thread, site, writes, lifetime.what >> BYTE_BITS, lifetime.thread, True, address)


@function
def host_address(thread: Thread, region: Region, address: U64) -> U64:
    """Where the byte that the thread sees at `address` is kept."""
    if region.area >= Area.LOCAL:
        owner = thread.locals if region.area == Area.LOCAL else thread.grid.parameters
        return owner + region.data + address
    return _storage(thread, region) + region.data + address


@function
def cell_at(thread: Thread, region: Region, address: U64) -> Cell:
    """Only global and shared memory have cells."""
    return Cell.at(_storage(thread, region) + region.shadow + address // WORD * size_of(Cell))


@function
def taints_at(thread: Thread, region: Region, address: U64) -> Ptr[U32]:
    """Only shared and local memory have taints, and only in a pass that follows values."""
    owner = thread.locals if region.area == Area.LOCAL else thread.block.storage
    return Ptr[U32].at(owner + region.taints + 4 * address)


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
