"""Carry clocks from a release to an acquire, as far as their scopes reach.

A bag maps a scope, and a group of threads of that scope, to a clock. A release gives to its own group at each
scope up to its own, and an acquire takes in the same way, so the two meet exactly when each one's scope holds
the other's thread. Clocks themselves have no scope: what a thread has taken, it passes on whole.
"""

from __future__ import annotations

from gpusync.checker.engine.clocks import learn, limited_to, snapshot
from gpusync.checker.engine.codes import Area
from gpusync.checker.engine.state import Thread
from gpusync.checker.engine.tables import Site
from gpusync.checker.engine.tries import child, join_at, lookup, with_child
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64
from gpusync.ir.layout import U8, U32
from gpusync.ir.types import Scope


@function
def release(thread: Thread, site: Site, bag: U32) -> U32:
    """The bag with all that the thread knows now."""
    clock = limited_to(thread.machine, snapshot(thread), _area_ordered(site))
    return give(thread, bag, clock, levels_within(thread.machine.levels, site.scope))


@function
def acquire(thread: Thread, site: Site, bag: U32) -> None:
    if bag:
        take(thread, bag, _area_ordered(site), levels_within(thread.machine.levels, site.scope))


@function
def _area_ordered(site: Site) -> U8:
    """An access orders every space, wherever it is itself."""
    return Area.ANY if site.size else site.area


@function
def levels_within(levels: U32, scope: U8) -> U32:
    return levels & (2 << scope) - 1


@function(inline=False)
def give(thread: Thread, bag: U32, clock: U32, levels: U32) -> U32:
    machine = thread.machine
    for level in range(Scope.WARP, Scope.DEVICE + 1):
        if levels >> level & 1:
            group, bits = _group(thread, level)
            groups = join_at(machine, child(machine, bag, level), group, bits, clock)
            bag = with_child(machine, bag, level, groups)
    return bag


@function(inline=False)
def take(thread: Thread, bag: U32, area: U8, levels: U32) -> None:
    machine = thread.machine
    for level in range(Scope.WARP, Scope.DEVICE + 1):
        if levels >> level & 1:
            group, bits = _group(thread, level)
            learn(thread, limited_to(machine, lookup(machine, child(machine, bag, level), group, bits), area))


@function
def _group(thread: Thread, level: int) -> tuple[int, int]:
    """The number of the thread's group, and how many bits such numbers have."""
    shifts = thread.machine.shifts
    return thread.number >> shifts[level], i64(shifts[Scope.DEVICE] - shifts[level])
