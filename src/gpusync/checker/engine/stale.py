"""Choose which write a strong load returns."""

from __future__ import annotations

from gpusync.checker.engine.chance import draw
from gpusync.checker.engine.codes import NOBODY, Staleness
from gpusync.checker.engine.histories import count_allowed
from gpusync.checker.engine.pools import index_in
from gpusync.checker.engine.spins import stale_in_a_row
from gpusync.checker.engine.state import Entry, Location, Site, Thread
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u64
from gpusync.ir.layout import Bool

MOST_STALE_IN_A_ROW = 2


@function(inline=False)
def choose(thread: Thread, site: Site, location: Location) -> Entry:
    machine = thread.machine
    identity = index_in(machine.locations, location.address, Location) + 1
    if not thread.first_read:
        thread.first_read = identity
    entry = location.newest
    fresh_here = Staleness.FIRST_NEWEST if thread.first_read == identity else Staleness.FIRST_OLDEST
    if location.depth < 2 or site.staleness in (Staleness.NEWEST, fresh_here) or _is_due_newest(thread):
        return entry

    allowed = count_allowed(thread, site, location)
    age = i64(draw(machine, allowed)) if site.staleness == Staleness.RANDOM else allowed - 1
    if not age or _is_made_fresh(thread, site):
        return entry
    machine.stale_loads += 1
    for _ in range(age):
        entry = entry.older
    return entry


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
