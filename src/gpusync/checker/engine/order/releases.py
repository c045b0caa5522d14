"""Carry clocks from a release to an acquire, as far as their scopes reach.

A *release clock* maps a scope, and a group of threads of that scope, to a vector clock. A release adds its
clock to its own group at each scope up to its own, and an acquire reads its own groups likewise. So the two
synchronize exactly when the scope of each holds the other's thread. Vector clocks themselves have no scope: a
thread passes on all that it has acquired, which is PTX's cumulativity.
"""

from __future__ import annotations

from gpusync.checker.engine.order.clocks import learn, limited_to, snapshot
from gpusync.checker.engine.order.tries import child, join_at, lookup, with_child
from gpusync.checker.engine.state.codes import Area
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Thread
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u32
from gpusync.ir.layout import I64, U8, U32
from gpusync.ir.types import Scope


@function
def release(thread: Thread, site: Site, release_clock: U32, known: U32 = 0) -> U32:
    """The release clock with all that the thread knows now added to it. `known` may be a snapshot of that."""
    clock = limited_to(thread.world, known or snapshot(thread), _area_ordered(site))
    return give(thread, release_clock, clock, levels_within(thread.grid.levels, site.scope))


@function
def acquire(thread: Thread, site: Site, release_clock: U32) -> None:
    if release_clock:
        take(thread, release_clock, _area_ordered(site), levels_within(thread.grid.levels, site.scope))


@function
def _area_ordered(site: Site) -> U8:
    """A fence may name an address space. An access orders them all, or else just the one that it is in."""
    if not site.size:
        return site.area
    return site.region.area if site.is_one_space else Area.ANY


@function
def levels_within(levels: U32, scope: U8) -> U32:
    return levels & (2 << scope) - 1


@function(inline=False)
def give(thread: Thread, release_clock: U32, clock: U32, levels: U32) -> U32:
    world = thread.world
    for level in range(Scope.WARP, Scope.SYSTEM + 1):
        if levels >> level & 1:
            group, bits = group_of(thread, level)
            groups = join_at(world, child(world, release_clock, level), group, bits, clock)
            release_clock = with_child(world, release_clock, level, groups)
    return release_clock


@function(inline=False)
def take(thread: Thread, release_clock: U32, area: U8, levels: U32) -> None:
    world = thread.world
    for level in range(Scope.WARP, Scope.SYSTEM + 1):
        if levels >> level & 1:
            group, bits = group_of(thread, level)
            clock = lookup(world, child(world, release_clock, level), group, bits)
            learn(thread, limited_to(world, clock, area))


@function
def group_of(thread: Thread, level: I64) -> tuple[int, int]:
    """The number of the thread's group at this scope, and how many bits such numbers have."""
    world, grid = thread.world, thread.grid
    if level == Scope.SYSTEM:
        return u32(0), i64(0)
    if level == Scope.DEVICE:
        return grid.device, world.device_bits
    return thread.number >> grid.shifts[level], world.number_bits - i64(grid.shifts[level])
