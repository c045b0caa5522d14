"""Fences, and the order of the seq_cst ones.

PTX puts mutual seq_cst fences in some order, and makes that order happen-before. The order in which they ran
is a legal one, and a run with stale loads needs it to rule out store buffering. But it hides races: run the
blocks one by one, and the last block's fence acquires everything.

So a run with fresh loads orders device-wide fences F and G only where it has no choice: F happened before an
access a, a precedes b on one location and one of them writes, and b happened before G. A clock's PAST holds
the fences that happened before; its DUE holds those that a fence from here on must follow.
"""

from __future__ import annotations

from gpusync.checker.engine.bags import acquire, give, levels_within, release, take
from gpusync.checker.engine.clocks import DUE, PAST, learn, limited_to, snapshot
from gpusync.checker.engine.codes import EventKind
from gpusync.checker.engine.log import log_event
from gpusync.checker.engine.state import Location, Thread
from gpusync.checker.engine.tables import Site
from gpusync.checker.engine.tries import child, join, with_child
from gpusync.frontends.python.definitions import function
from gpusync.ir.layout import I64, U32, Bool
from gpusync.ir.types import Scope


@function(inline=False)
def fence(thread: Thread, index: U32) -> None:
    if thread.is_stopped:
        return
    machine = thread.machine
    site = machine.sites[index]
    site.reached = True
    if machine.log:
        log_event(thread, site, EventKind.FENCE)
    if site.acquires:
        acquire(thread, site, thread.pending)
    if site.is_seq_cst:
        _take_place_in_order(thread, site)
    if site.releases:
        thread.fenced = release(thread, site, thread.fenced)


@function
def _take_place_in_order(thread: Thread, site: Site) -> None:
    machine = thread.machine
    levels = levels_within(machine.ordered_levels, site.scope)
    if levels:
        take(thread, machine.fence_order, site.area, levels)
    if machine.forces_order and site.scope == Scope.DEVICE:
        learn(thread, limited_to(machine, child(machine, thread.clock, DUE), site.area))
        clock = with_child(machine, with_child(machine, snapshot(thread), PAST, 0), DUE, 0)
        _add(thread, PAST, limited_to(machine, clock, site.area))
    if levels:
        clock = limited_to(machine, snapshot(thread), site.area)
        machine.fence_order = give(thread, machine.fence_order, clock, levels)


@function(inline=False)
def force_order(thread: Thread, location: Location, writes: Bool) -> None:
    """Note which fences a strong access puts before which."""
    machine = thread.machine
    past = child(machine, thread.clock, PAST)
    if writes:
        location.after_writes = join(machine, location.after_writes, location.after_reads)
        location.after_reads = 0
    _add(thread, DUE, location.after_writes)
    if writes:
        location.after_writes = join(machine, location.after_writes, past)
    else:
        location.after_reads = join(machine, location.after_reads, past)


@function
def _add(thread: Thread, part: I64, clock: U32) -> None:
    if clock:
        machine = thread.machine
        joined = join(machine, child(machine, thread.clock, part), clock)
        thread.clock = with_child(machine, thread.clock, part, joined)
        thread.block.has_learnt = True
