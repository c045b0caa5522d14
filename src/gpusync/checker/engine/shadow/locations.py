"""Keep the strong accesses to a word by address and size, and check other accesses against them.

Accesses of different sizes or proxies are never morally strong. Each sees the other's newest bytes, and
acquires nothing from it.
"""

from __future__ import annotations

from gpusync.checker.engine.faults import report, report_by_convention
from gpusync.checker.engine.order.clocks import distance, is_in_grid
from gpusync.checker.engine.shadow import records
from gpusync.checker.engine.shadow.modification_order import discard, is_morally_strong, is_ordered, shorten
from gpusync.checker.engine.shadow.overflows import first_location, set_first_location
from gpusync.checker.engine.shadow.races import judge
from gpusync.checker.engine.state.cells import Cell, Write
from gpusync.checker.engine.state.codes import NOBODY, Convention, Outcome, Reason
from gpusync.checker.engine.state.log import unique_address
from gpusync.checker.engine.state.pools import free, halt, index_in, new
from gpusync.checker.engine.state.sizes import WORD
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Location, Mbarrier, Thread, World
from gpusync.checker.engine.threads.parking import wake_waiters
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u32
from gpusync.ir.layout import U8, U32, U64, Bool
from gpusync.ir.types import Scope


@function
def key_of(world: World, location: Location) -> U32:
    """Give the location's key in a thread's maps, which has LOCATION_BITS bits.

    Whoever keeps a key must mark the location as `is_named`, or the key may pass to another.
    """
    return index_in(world.locations, location.address, Location)


@function
def following(location: Location, word: U64) -> Location:
    """Give the next location in the list of the word that holds the address `word`."""
    return Location.at(location.beside[word // WORD % 2])


@function
def find(world: World, cell: Cell, address: U64, size: U8, is_async_proxy: Bool, is_pair: Bool) -> Location:
    location = first_location(world, cell)
    while location and (
        location.start != address
        or location.size != size
        or location.is_async_proxy != is_async_proxy
        or location.is_pair != is_pair
    ):
        location = following(location, address)
    return location


@function
def create(world: World, start: U64, size: U8, is_async_proxy: Bool, is_pair: Bool) -> Location:
    location = Location.at(new(world, world.locations, Location))
    location.start, location.size = start, size
    location.is_async_proxy, location.is_pair = is_async_proxy, is_pair
    location.first_user, location.narrowest, location.widest = NOBODY, Scope.SYSTEM, Scope.SYSTEM
    return location


@function
def enlist(world: World, cell: Cell, word: U64, location: Location) -> None:
    location.beside[word // WORD % 2] = first_location(world, cell).address
    set_first_location(world, cell, location)


@function
def overlaps(thread: Thread, site: Site, location: Location) -> Bool:
    return thread.accessed < location.start + location.size and location.start < thread.accessed + site.size


@function
def check_own(thread: Thread, site: Site, writes: Bool, location: Location) -> None:
    """Check a strong access against its own location.

    That takes one step if all its users are morally strong.
    """
    if location.first_user == NOBODY:
        location.first_user = thread.number
    location.spread = max(location.spread, distance(thread, location.first_user))
    reach = min(site.scope, location.widest)
    location.narrowest = min(location.narrowest, reach)
    if location.spread > location.narrowest:
        _check(thread, site, writes, location, reach)


@function(inline=False)
def check_others(thread: Thread, site: Site, writes: Bool, cell: Cell, word: U64, own: Location) -> None:
    """Check an access against the other locations that it overlaps.

    A write ends their modification orders.
    """
    start, end = thread.accessed, thread.accessed + site.size
    first = location = first_location(thread.world, cell)
    while location:
        after = following(location, word)
        # An access and a location that share two words are compared only in the first.
        is_here = overlaps(thread, site, location) and max(start, location.start) // WORD == word // WORD
        if is_here and location is not own:
            _check(thread, site, writes, location, Scope.THREAD)
            if writes and location.mbarrier:
                _report_overwritten(thread, site, location)
            if writes:
                replaces = not own and start <= location.start and location.start + location.size <= end
                _overwrite(thread, location, replaces)
                if replaces and location is first and _is_as_new(location):
                    set_first_location(thread.world, cell, after)
                    free(thread.world.locations, location.address)
        location = after


@function
def _is_as_new(location: Location) -> Bool:
    """Whether an overwritten location can be freed: it is in one list only, and nothing needs it."""
    is_unknown = location.size <= WORD and not location.is_named and not location.links_blocks
    return is_unknown and not location.after_writes | location.after_reads and location.widest == Scope.SYSTEM


@function(inline=False)
def _report_overwritten(thread: Thread, site: Site, location: Location) -> None:
    mbarrier, location.mbarrier = location.mbarrier, Mbarrier.at(0)
    address = unique_address(thread, location.start)
    is_unused = not mbarrier.phases and not location.stores.first and not location.loads.first
    if is_unused and (site.is_mbarrier or site.is_async_proxy) and mbarrier.thread == thread.number:
        report_by_convention(
            thread, site, Reason.MBARRIER_OVERWRITTEN, Convention.UNUSED_MBARRIER, NOBODY, NOBODY, address
        )
    else:
        report(thread, site, Reason.MBARRIER_OVERWRITTEN, mbarrier.site, mbarrier.thread, address)


@function
def _check_narrow(thread: Thread, site: Site, writes: Bool, location: Location, address: U64) -> None:
    """Check against `location.narrow`. That may have a reader for each warp, so a known race is skipped."""
    write = location.narrow
    race = records.what_of(site.index, u32(distance(thread, write.thread)) + 1)
    is_own_launch = is_in_grid(thread.grid, write.thread)
    if (is_own_launch and race == location.narrow_race) or is_ordered(thread, site.space, write):
        return
    if judge(thread, site, writes, write.site, write.thread, write.tick, True, address) and is_own_launch:
        location.narrow_race = race


@function(inline=False)
def _check(thread: Thread, site: Site, writes: Bool, location: Location, reach: U8) -> None:
    address = max(thread.accessed, location.start)
    # If an update is ordered before this access, so is the morally strong write that the update read.
    observed = False
    write = location.newest
    while write and write.site != NOBODY:
        observed = observed or is_ordered(thread, site.space, write)
        if not observed and not _is_strong_with(thread, reach, write):
            judge(thread, site, writes, write.site, write.thread, write.tick, True, address)
        observed = observed and write.linked
        write = write.older
    if location.is_cut_short and location.oldest.newer.linked and not observed:
        halt(thread.world, Outcome.RESTART)
    if location.narrow and not observed and not _is_strong_with(thread, reach, location.narrow):
        _check_narrow(thread, site, writes, location, address)

    races = 0
    write = location.kept
    while write and races < records.RACES_SOUGHT:
        if not _is_strong_with(thread, reach, write) and not is_ordered(thread, site.space, write):
            judge(thread, site, writes, write.site, write.thread, write.tick, True, address)
            races += 1
        write = write.older
        thread.world.scheduler.steps += 1
    if location.stores.first:
        records.check_strong(thread, site, writes, location.stores, True, address, reach)
    if writes and location.loads.first:
        records.check_strong(thread, site, writes, location.loads, False, address, reach)


@function
def _is_strong_with(thread: Thread, reach: U8, write: Write) -> Bool:
    """An access whose `reach` is THREAD is morally strong with nothing, not even its own thread's writes."""
    return reach != Scope.THREAD and is_morally_strong(thread, reach, write)


@function
def _overwrite(thread: Thread, location: Location, replaces: Bool) -> None:
    """End the modification order. If a plain store `replaces` all its bytes, forget its accesses too."""
    if replaces:
        _forget(thread.world, location)
        location.first_user, location.spread, location.narrowest = NOBODY, Scope.THREAD, Scope.SYSTEM
    else:
        shorten(thread, location, 0)
    wake_waiters(thread, location)


@function(inline=False)
def _forget(world: World, location: Location) -> None:
    _discard_from(world, location.newest)
    _discard_from(world, location.kept)
    _discard_from(world, location.narrow)
    location.newest = location.oldest = location.kept = location.narrow = Write.at(0)
    location.depth = location.retired = 0
    location.has_store = location.is_cut_short = False
    records.clear(world, location.stores)
    records.clear(world, location.loads)


@function
def _discard_from(world: World, write: Write) -> None:
    while write:
        older = write.older
        discard(world, write)
        write = older


@function
def destroy_all(world: World, cell: Cell, word: U64) -> None:
    """Free the locations that end in this word, since no later word lists them."""
    location = first_location(world, cell)
    while location:
        after = following(location, word)
        if location.size <= WORD or word // WORD % 2:
            _forget(world, location)
            location.after_writes = location.after_reads = 0
            if location.waiters:
                location.waiters.location = Location.at(0)
            free(world.locations, location.address)
        location = after
