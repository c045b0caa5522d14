"""Find the proxy fence that two accesses lack, when their threads are already ordered."""

from __future__ import annotations

from gpusync.checker.engine.state.codes import Cause
from gpusync.checker.fixes.links import Gaps, Missing
from gpusync.checker.fixes.pipelines.handover import Handover
from gpusync.checker.fixes.remedies import Fence
from gpusync.checker.run.sites import Site
from gpusync.checker.run.world.threads import ThreadId
from gpusync.ir.attributes import ProxyFence
from gpusync.ir.tensor_maps import MAP_BYTES

_PAIRS = {
    Cause.MAP_PROXY: (Missing.MAP_FENCE, ProxyFence.MAP_RELEASE, ProxyFence.MAP_ACQUIRE),
    Cause.TENSOR_FENCE: (Missing.TENSOR_FENCE, ProxyFence.TENSOR_BEFORE, ProxyFence.TENSOR_AFTER),
}


def fence_gaps(handover: Handover, cause: Cause) -> Gaps:
    """A fence belongs where the earlier thread passes the data on, and its pair where the later takes it."""
    events, first, end = handover.trace.events, handover.first, handover.exit or handover.second
    giver, taker = handover.giver, handover.later.thread

    def fence(kind: ProxyFence, thread: ThreadId, after: int, before: int | None) -> Site | None:
        own = handover.trace.events_of(thread, after, before)
        found = (each for each in own if each.site.instruction.attribute is kind)
        if kind is ProxyFence.MAP_ACQUIRE:
            found = (each for each in found if 0 <= handover.place.address - each.value < MAP_BYTES)
        return next((each.site for each in found), None)

    if cause is Cause.PROXY:
        narrow = fence(ProxyFence.ASYNC, giver, first, end)
        late = None if narrow else fence(ProxyFence.ASYNC, giver, end, None)
        gap = handover.gap(Missing.PROXY, events[end].site, handover.proxy_fence)
        is_elsewhere = narrow is not None and narrow.space is not handover.place.space
        return (gap._replace(fence=narrow if is_elsewhere else None, misplaced=late),)
    missing, giving, taking = _PAIRS[cause]
    entry = first if giver == taker else max(handover.precedence.entry, 0)
    gives = handover.gap(missing, events[end].site, Fence(giving))
    takes = handover.gap(missing, handover.later.site, Fence(taking))._replace(other=events[entry].site)
    # A `tcgen05.commit` does the work of `tcgen05.fence::before_thread_sync`.
    has_given = handover.signal is not None or fence(giving, giver, first, end)
    has_taken = fence(taking, taker, entry, handover.second)
    return tuple(gap for gap, has in ((gives, has_given), (takes, has_taken)) if not has) or (gives, takes)
