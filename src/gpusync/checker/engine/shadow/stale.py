"""Choose the write that a strong access reads, or that it follows in modification order.

A new write may be placed before the newest one. It then counts as overwritten at once, by a write that ran
earlier.
"""

from __future__ import annotations

from gpusync.checker.engine.order.views import GLOBAL, SHARED
from gpusync.checker.engine.shadow.modification_order import count_allowed, is_morally_strong
from gpusync.checker.engine.shadow.updates import has_result, is_shared_addition, updated, would_write
from gpusync.checker.engine.state.cells import Write
from gpusync.checker.engine.state.codes import NOBODY, ChoiceKind, Outcome, SiteKind, Staleness
from gpusync.checker.engine.state.pools import halt
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Location, Thread
from gpusync.checker.engine.threads.choices import choose
from gpusync.checker.engine.threads.parking import stale_in_a_row
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64
from gpusync.ir.layout import U64, Bool

MOST_STALE_IN_A_ROW = 2


@function(inline=False)
def choose_write(thread: Thread, site: Site, location: Location, operand: U64, expected: U64) -> Write:
    world = thread.world
    write = location.newest
    fresh_here = Staleness.FIRST_NEWEST if is_first(thread, site) else Staleness.FIRST_OLDEST
    if location.depth < 2 or site.staleness in (Staleness.NEWEST, fresh_here):
        return write
    if is_shared_addition(site, operand) and not location.has_store:
        return write  # No access that changes the value fits between two updates.
    if not _may_be_stale(site) or _is_due_newest(thread):
        return write

    allowed = count_allowed(thread, site, location)
    if location.is_cut_short and allowed == location.depth:
        halt(world, Outcome.RESTART)
        return write
    for _ in range(
        i64(choose(world, ChoiceKind.WRITE_READ, allowed))
        if site.staleness == Staleness.RANDOM
        else allowed - 1
    ):
        write = write.older
    while write.newer and not _fits_after(thread, site, write, operand, expected):
        write = write.newer
    world.stale_accesses += write is not location.newest
    return write


@function
def _fits_after(thread: Thread, site: Site, write: Write, operand: U64, expected: U64) -> Bool:
    """Whether the access may come next after this write in modification order.

    If an update has already read the write, only an access that changes nothing for that update can come
    between the two.
    """
    if not write.newer.is_update or not would_write(site, write.value, expected):
        return True
    carries_release = site.releases or thread.fenced != 0 or thread.released != 0
    carries_release |= thread.fenced_in[GLOBAL] | thread.fenced_in[SHARED] != 0
    keeps_value = site.kind != SiteKind.ATOMIC_STORE and updated(site, write.value, operand) == write.value
    stays_linked = (write.newer.linked or write.site == NOBODY) and is_morally_strong(
        thread, site.scope, write.newer
    )
    return keeps_value and not carries_release and stays_linked


@function
def is_first(thread: Thread, site: Site) -> Bool:
    """Whether this is the first location that the thread reads or, for a write with no result, accesses."""
    thread.first_accessed = thread.first_accessed or thread.accessed
    if not has_result(site):
        return thread.first_accessed == thread.accessed
    thread.first_read = thread.first_read or thread.accessed
    return thread.first_read == thread.accessed


@function
def _may_be_stale(site: Site) -> Bool:
    """A stale vector would tear, and seq_cst writes take their total order from the order of the run."""
    return site.extent == site.size and (site.kind == SiteKind.ATOMIC_LOAD or not site.is_seq_cst)


@function
def _is_due_newest(thread: Thread) -> Bool:
    """Whether fairness demands the newest value, which a thread that keeps polling must see in the end."""
    world = thread.world
    if world.proof.is_under_way or stale_in_a_row(thread) >= MOST_STALE_IN_A_ROW:
        return True
    # A thread that has run for long may be polling more addresses than it has slots for.
    return thread.slices != 0 and choose(world, ChoiceKind.FAIRNESS, 4) == 0
