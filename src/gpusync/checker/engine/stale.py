"""Choose which write a strong load returns, and which a strong store comes next after.

A store that goes before the newest write is at once overwritten by it, although that ran earlier.
"""

from __future__ import annotations

from gpusync.checker.engine.chance import draw
from gpusync.checker.engine.codes import NOBODY, SiteKind, Staleness
from gpusync.checker.engine.histories import count_allowed
from gpusync.checker.engine.locations import key_of
from gpusync.checker.engine.spins import stale_in_a_row
from gpusync.checker.engine.state import Entry, Location, Site, Thread
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u64
from gpusync.ir.layout import Bool

MOST_STALE_IN_A_ROW = 2


@function(inline=False)
def choose(thread: Thread, site: Site, location: Location) -> Entry:
    machine = thread.machine
    entry = location.newest
    fresh_here = Staleness.FIRST_NEWEST if _is_first(thread, site, location) else Staleness.FIRST_OLDEST
    if location.depth < 2 or site.staleness in (Staleness.NEWEST, fresh_here):
        return entry
    if not _may_be_stale(site) or _is_due_newest(thread) or _is_made_fresh(thread, site):
        return entry

    allowed = count_allowed(thread, site, location)
    for _ in range(i64(draw(machine, allowed)) if site.staleness == Staleness.RANDOM else allowed - 1):
        entry = entry.older
    # Nothing comes between an update and the write that it read.
    while site.kind == SiteKind.ATOMIC_STORE and entry.newer and entry.newer.is_update:
        entry = entry.newer
    machine.stale_accesses += entry is not location.newest
    return entry


@function
def _is_first(thread: Thread, site: Site, location: Location) -> Bool:
    """Whether this is the first location that the thread loads or, for a store, that it accesses at all."""
    identity = key_of(thread.machine, location) + 1
    thread.first_accessed = thread.first_accessed or identity
    if site.kind != SiteKind.ATOMIC_LOAD:
        return thread.first_accessed == identity
    thread.first_loaded = thread.first_loaded or identity
    return thread.first_loaded == identity


@function
def _may_be_stale(site: Site) -> Bool:
    """Updates are not, nor vectors, which would tear, nor stores that have a place in the seq_cst order."""
    is_store = site.kind == SiteKind.ATOMIC_STORE and not site.is_seq_cst
    return (site.kind == SiteKind.ATOMIC_LOAD or is_store) and site.extent == site.size


@function
def _is_due_newest(thread: Thread) -> Bool:
    """Memory is fair: a thread that keeps looking sees the newest value in the end."""
    machine = thread.machine
    if machine.proving or stale_in_a_row(thread) >= MOST_STALE_IN_A_ROW:
        return True
    # One that has run for long may be polling more addresses than it can keep count of.
    return thread.slices != 0 and draw(machine, 4) == 0


@function
def _is_made_fresh(thread: Thread, site: Site) -> Bool:
    machine = thread.machine
    here = u64(site.index) << 32
    for index in range(machine.made_fresh_count):
        if machine.made_fresh[index] == here | thread.number or machine.made_fresh[index] == here | NOBODY:
            return True
    return False
