"""Carry fences across a bare barrier, at which threads meet but order nothing.

As AMDGPUUsage says under "Execution Barriers", a release fence before an arrival synchronizes with an acquire
fence after the wait, within their scopes and spaces. So an arrival passes on its thread's `fenced`, as a
strong write does, and the wait adds that to `pending`, as a strong read does. A full barrier that meets a
bare one is the same with a pair of fences for the block.
"""

from __future__ import annotations

from gpusync.checker.engine.order.clocks import snapshot
from gpusync.checker.engine.order.releases import acquire, give, release
from gpusync.checker.engine.order.tries import join
from gpusync.checker.engine.state.codes import ABSENT, EventKind
from gpusync.checker.engine.state.log import log_lanes, site_at
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Warp, World
from gpusync.frontends.python.definitions import function
from gpusync.ir.layout import U32, U64
from gpusync.runtime.cpu.lanes import lowest


@function(inline=False)
def released_by(world: World, warp: Warp, lanes: U64, collective: U32) -> U32:
    """The release clock of these lanes, which arrive at one barrier."""
    released: U32 = 0
    site = site_at(warp.threads[lowest(lanes)])
    log_lanes(warp, lanes, site, EventKind.ARRIVE, collective)
    while lanes:
        thread = warp.threads[lowest(lanes)]
        released = join(
            world, released, thread.fenced if site.is_bare else release(thread, site, thread.fenced)
        )
        lanes &= lanes - 1
    return released


@function(inline=False)
def released_by_absent(warp: Warp, lanes: U64, site: Site, collective: U32) -> U32:
    """As at a full barrier, lanes that have exited or skipped it release all that they did."""
    released: U32 = 0
    log_lanes(warp, lanes, site, EventKind.ARRIVE, collective, ABSENT)
    while lanes:
        thread = warp.threads[lowest(lanes)]
        released = give(thread, released, snapshot(thread), thread.grid.levels)
        lanes &= lanes - 1
    return released


@function(inline=False)
def pass_barrier(world: World, warp: Warp, lanes: U64, released: U32, collective: U32) -> None:
    site = site_at(warp.threads[lowest(lanes)])
    log_lanes(warp, lanes, site, EventKind.PASS, collective)
    while lanes:
        thread = warp.threads[lowest(lanes)]
        thread.pending = join(world, thread.pending, released)
        if not site.is_bare:
            acquire(thread, site, released)
        lanes &= lanes - 1
