"""Judge the accesses to a `wgmma`'s registers. The instrumented kernel keeps a *mark* beside each.

A mark has the site that set it in its low half. Its high half has the warpgroup's open group or, if the
register needs a fence, the block's tick.
"""

from __future__ import annotations

from gpusync.checker.engine.faults import report
from gpusync.checker.engine.order.agents import operations_of
from gpusync.checker.engine.state.codes import NOBODY, Queue, Reason, Role
from gpusync.checker.engine.state.world import Thread
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u32, u64
from gpusync.ir.layout import U32, U64


@function(inline=False)
def mark_register(thread: Thread, index: U32) -> U64:
    site = thread.grid.sites[index]
    is_for_fence = site.role == Role.WGMMA_FENCE
    now = thread.block.tick if is_for_fence else operations_of(thread).closed[Queue.WGMMA] + 1
    return u64(now) << 32 | u64(site.index)


@function(inline=False)
def test_register(thread: Thread, index: U32, mark: U64) -> None:
    """Report an access that lacks its fence or wait.

    A wait's detail is the groups committed since the mark.
    """
    site, then, operations = thread.grid.sites[index], u32(mark >> 32), operations_of(thread)
    if site.role == Role.WGMMA_FENCE:
        if not thread.warp.fenced_at:
            report(thread, site, Reason.REGISTER, NOBODY, NOBODY, 0)
        elif then > thread.warp.fenced_at:
            report(thread, site, Reason.REGISTER, u32(mark), thread.number, 0)
    elif then > max(operations.awaited[Queue.WGMMA], operations.reported_group):
        operations.reported_group = then
        groups = operations.closed[Queue.WGMMA] + 1 - then
        report(thread, site, Reason.REGISTER, u32(mark), thread.number, u64(groups))
