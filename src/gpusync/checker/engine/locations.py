"""Keep the strong accesses to a word by address and size, and check other accesses against them.

Accesses of different sizes are never mutual. One sees the other's newest bytes and takes no message from it.
"""

from __future__ import annotations

from gpusync.checker.engine import records
from gpusync.checker.engine.clocks import distance
from gpusync.checker.engine.codes import NOBODY
from gpusync.checker.engine.faults import report_race
from gpusync.checker.engine.histories import discard, is_mutual, is_ordered, shorten
from gpusync.checker.engine.items import Entry
from gpusync.checker.engine.pools import free, index_in, new
from gpusync.checker.engine.regions import WORD
from gpusync.checker.engine.spins import wake_waiters
from gpusync.checker.engine.state import Location, Machine, Overflow, Thread
from gpusync.checker.engine.tables import Site
from gpusync.frontends.python.definitions import function
from gpusync.ir.layout import U8, U32, U64, Bool
from gpusync.ir.types import Scope

LOCATION_BITS = 24


@function
def key_of(machine: Machine, location: Location) -> U32:
    """A number of LOCATION_BITS, by which a thread's maps know it."""
    return index_in(machine.locations, location.address, Location)


@function
def following(location: Location, word: U64) -> Location:
    """The next in the list of the word that holds the address `word`."""
    return Location.at(location.beside[word // WORD % 2])


@function
def find(overflow: Overflow, address: U64, size: U8) -> Location:
    location = overflow.locations
    while location and (location.start != address or location.size != size):
        location = following(location, address)
    return location


@function
def create(thread: Thread, size: U8) -> Location:
    location = Location.at(new(thread.machine, thread.machine.locations, Location))
    location.start, location.size = thread.accessed, size
    location.first_user, location.narrowest = thread.number, Scope.DEVICE
    return location


@function
def enlist(overflow: Overflow, word: U64, location: Location) -> None:
    location.beside[word // WORD % 2] = overflow.locations.address
    overflow.locations = location


@function
def overlaps(thread: Thread, site: Site, location: Location) -> Bool:
    return thread.accessed < location.start + location.size and location.start < thread.accessed + site.size


@function(inline=False)
def check_own(thread: Thread, site: Site, writes: Bool, location: Location) -> None:
    """Check a strong access against its own location, in one step if all its users are mutual."""
    location.spread = max(location.spread, distance(thread.machine, thread.number, location.first_user))
    location.narrowest = min(location.narrowest, site.scope)
    if location.spread > location.narrowest:
        _check(thread, site, writes, location, site.scope)


@function(inline=False)
def check_others(
    thread: Thread, site: Site, writes: Bool, overflow: Overflow, word: U64, own: Location
) -> None:
    """Check an access against the locations that it overlaps and is not of. A write ends their histories."""
    start, end = thread.accessed, thread.accessed + site.size
    location = overflow.locations
    while location:
        # Two that share both their words meet in the first.
        is_here = overlaps(thread, site, location) and max(start, location.start) // WORD == word // WORD
        if is_here and location is not own:
            _check(thread, site, writes, location, Scope.THREAD)
            if writes:
                replaces = not own and start <= location.start and location.start + location.size <= end
                _overwrite(thread, location, replaces)
        location = following(location, word)


@function(inline=False)
def _check(thread: Thread, site: Site, writes: Bool, location: Location, reach: U8) -> None:
    address = max(thread.accessed, location.start)
    # Whatever a write is ordered before, so is the write that it read through a mutual update.
    observed = False
    entry = location.newest
    while entry and entry.site != NOBODY:
        observed = observed or is_ordered(thread, site.facet, entry)
        if not observed and not is_mutual(thread, reach, entry):
            report_race(thread, site, writes, entry.site, entry.thread, True, address)
        observed = observed and entry.linked
        entry = entry.older

    races = 0
    entry = location.kept
    while entry and races < records.RACES_SOUGHT:
        if not is_mutual(thread, reach, entry) and not is_ordered(thread, site.facet, entry):
            report_race(thread, site, writes, entry.site, entry.thread, True, address)
            races += 1
        entry = entry.older
        thread.machine.steps += 1
    if location.stores.first:
        records.check_strong(thread, site, writes, location.stores, True, address, reach)
    if writes and location.loads.first:
        records.check_strong(thread, site, writes, location.loads, False, address, reach)


@function
def _overwrite(thread: Thread, location: Location, replaces: Bool) -> None:
    """A plain store to all its bytes stands for the accesses before it. Any other write only hides them."""
    if replaces:
        _forget(thread.machine, location)
        location.first_user, location.spread, location.narrowest = thread.number, Scope.THREAD, Scope.DEVICE
    else:
        shorten(thread.machine, location, 0)
    wake_waiters(thread, location)


@function(inline=False)
def _forget(machine: Machine, location: Location) -> None:
    _discard_from(machine, location.newest)
    _discard_from(machine, location.kept)
    location.newest = location.oldest = location.kept = Entry.at(0)
    location.depth = location.retired = 0
    records.clear(machine, location.stores)
    records.clear(machine, location.loads)


@function
def _discard_from(machine: Machine, entry: Entry) -> None:
    while entry:
        older = entry.older
        discard(machine, entry)
        entry = older


@function
def destroy_all(machine: Machine, overflow: Overflow, word: U64) -> None:
    """Free the locations that end in this word, which is thus the last to list them."""
    location = overflow.locations
    while location:
        after = following(location, word)
        if location.size <= WORD or word // WORD % 2:
            _forget(machine, location)
            location.after_writes = location.after_reads = 0
            if location.waiters:
                location.waiters.location = Location.at(0)
            free(machine.locations, location.address)
        location = after
