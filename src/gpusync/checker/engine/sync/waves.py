"""Order the active lanes of a wave in lockstep, at a wave sync or at a fence that they execute together.

The lanes have all stopped at the site and been given their mask. The first to go on acts for them all.
"""

from __future__ import annotations

from gpusync.checker.engine.order.clocks import snapshot
from gpusync.checker.engine.order.fences import fence
from gpusync.checker.engine.order.releases import release
from gpusync.checker.engine.state.codes import Area
from gpusync.checker.engine.state.log import site_at
from gpusync.checker.engine.state.tables import Site
from gpusync.checker.engine.state.world import Thread
from gpusync.checker.engine.sync.bare import pass_barrier, released_by
from gpusync.checker.engine.sync.lanes import order_memory
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u32
from gpusync.ir.layout import U64
from gpusync.ir.types import Scope
from gpusync.runtime.cpu.lanes import lowest, select


@function
def _unordered_lanes(thread: Thread) -> U64:
    """Give the active lanes if this is the first of them to go on.

    Give none to the others, or to a lone lane.
    """
    is_first, thread.warp.has_met = thread.warp.has_met, False
    return thread.result if is_first and thread.result != thread.bit and not thread.is_stopped else 0


@function(inline=False)
def sync_wave(thread: Thread) -> None:
    world, warp, site, lanes = thread.world, thread.warp, site_at(thread), _unordered_lanes(thread)
    # A sync on one space is bare for the other.
    has_fences = site.area != Area.ANY and select(warp.threads, lanes, lambda each: each.fenced != 0) != 0
    if lanes and (site.is_bare or has_fences):
        world.log.collectives += 1
        collective = world.log.collectives
        pass_barrier(world, warp, lanes, released_by(world, warp, lanes, collective), collective)
    if lanes and not site.is_bare:
        order_memory(world, warp, lanes, site.area)


@function(inline=False)
def fence_wave(thread: Thread) -> None:
    """Run a fence that a wave executes together, which also orders its lanes' accesses with each other.

    The hardware waits for the whole wave's accesses, and the compiler moves none across the fence. LLVM's
    model does not promise that, so strict rules leave it out. A fence of wave scope counts only if it both
    releases and acquires, since either half alone is meant to pair with a bare wave sync.
    """
    world, warp, site, lanes = thread.world, thread.warp, site_at(thread), _unordered_lanes(thread)
    is_whole = site.acquires and site.releases and site.scope == Scope.WARP
    is_wide = (site.acquires or site.releases) and site.scope >= Scope.BLOCK
    if lanes and (is_whole or is_wide) and not world.is_strict:
        is_together = site.releases and not site.is_seq_cst and not site.is_one_space
        # The lanes' one release comes after their acquires.
        readers, warp.has_released = lanes, lanes if is_together else 0
        while readers and site.acquires:
            reader = warp.threads[lowest(readers)]
            if reader.pending:
                fence(reader, thread.site)
            readers &= readers - 1
        order_memory(world, warp, lanes, site.area)
        if is_together:
            _release_together(thread, site, lanes)
    fence(thread, thread.site)


@function
def _release_together(thread: Thread, site: Site, lanes: U64) -> None:
    """The lanes have just ordered their accesses, so one snapshot holds all that each of them releases."""
    warp, known = thread.warp, snapshot(thread)
    warp.has_released, before, after = lanes, u32(0), u32(0)
    while lanes:
        each = warp.threads[lowest(lanes)]
        if each.fenced != before or not after:
            before, after = each.fenced, release(each, site, each.fenced, known)
        each.fenced, lanes = after, lanes & lanes - 1
