"""A handover is two accesses of which the earlier was meant to finish first, with the path between them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

from gpusync.checker.engine.state.codes import EventKind
from gpusync.checker.fixes.links import Gap, Gaps, Missing, paths
from gpusync.checker.fixes.pipelines.precedence import Precedence
from gpusync.checker.fixes.remedies import Fence, Remedy
from gpusync.checker.fixes.trace import Trace
from gpusync.checker.run.sites import Site, is_mbarrier
from gpusync.checker.run.world.memory import Place
from gpusync.checker.run.world.threads import ThreadId
from gpusync.ir.attributes import ProxyFence
from gpusync.ir.ops import WARPGROUP
from gpusync.ir.program import TENSOR_MEMORY
from gpusync.ir.types import Agent, Scope, Space

MEETINGS = (EventKind.COLLECTIVE, EventKind.ARRIVE, EventKind.PASS)
_PATHS = 3
_WORK = 100_000


class Handover:
    def __init__(self, trace: Trace, place: Place, first: int, second: int) -> None:
        self.trace, self.place, self.first, self.second = trace, place, first, second
        self.earlier, self.later = trace.events[first], trace.events[second]
        self.agent = self.earlier.site.instruction.agent
        self.is_asynchronous = bool(self.agent or self.later.site.instruction.agent)
        self.level = self.earlier.thread.distance(self.later.thread)
        self.precedence = Precedence(trace, second)

    def gap(self, missing: Missing, site: Site, remedy: Remedy) -> Gap:
        """Something is missing between the earlier access and this site."""
        return Gap(missing, site, self.level, self.earlier.site, remedy=remedy)

    @functools.cached_property
    def signal(self) -> int | None:
        """The update by which the earlier operation tells an mbarrier that it is complete, if it does."""
        agent = min(self.agent, Agent.TENSOR_MMA)
        for index in self.trace.between(self.earlier.thread, self.first - 1) if agent else ():
            event = self.trace.events[index]
            if event.site.instruction.agent is agent and event.kind is EventKind.ASYNC_COMMIT:
                break
            if event.site.instruction.agent is agent and is_mbarrier(event.site.instruction):
                return index
        return None

    def is_issuer(self, thread: ThreadId) -> bool:
        """Whether the earlier access is this thread's, or its warp's or warpgroup's operation."""
        issuer = self.earlier.thread
        if self.agent is Agent.WGMMA:
            return (
                thread.distance(issuer) <= Scope.BLOCK
                and thread.thread // WARPGROUP == issuer.thread // WARPGROUP
            )
        is_warps = self.agent in (Agent.TENSOR_LOAD, Agent.TENSOR_STORE)
        return thread.distance(issuer) <= (Scope.WARP if is_warps else Scope.THREAD)

    @functools.cached_property
    def exit(self) -> int | None:
        """The last event by which the earlier access's threads lead on to the later access, if there is one.

        If a barrier comes just before that event, it is the barrier, since the thread then signals for the
        others.
        """
        last = self.precedence.exits.get(self.giver, -1)
        if last < self.first or self.trace.events[last].kind in MEETINGS:
            return last if last > self.first else None
        before = self.trace.between(self.giver, self.first, last)
        steps = (
            at
            for at in reversed(before)
            if self.trace.events[at].site.span != self.trace.events[last].site.span
        )
        previous = next(steps, None)
        return previous if previous and self.trace.events[previous].kind is EventKind.COLLECTIVE else last

    @functools.cached_property
    def giver(self) -> ThreadId:
        """Of the threads that share the earlier access or operation, the one that leads on to the later."""
        exits = self.precedence.exits
        leading = (thread for thread, index in exits.items() if index > self.first and self.is_issuer(thread))
        return max(
            leading,
            key=lambda thread: (exits[thread], thread == self.earlier.thread),
            default=self.earlier.thread,
        )

    @property
    def proxy_fence(self) -> Fence:
        is_near = self.place.space is Space.GLOBAL or self.level <= Scope.BLOCK
        return Fence(ProxyFence.ASYNC, self.place.space if is_near else Space.GENERIC)

    @property
    def crosses_proxies(self) -> bool:
        is_async = self.agent < Agent.BULK_TRACKED <= self.later.site.instruction.agent
        return is_async and self.place.name != TENSOR_MEMORY

    def has_proxy_fence(self, start: int, exit: int) -> bool:
        """Whether the earlier thread has one between these events, or the later one since its last wait."""
        giving = self.trace.events_of(self.trace.events[start].thread, start, exit)
        taking = self.trace.events_of(self.later.thread, self.precedence.entry, self.second)
        return any(event.site.instruction.attribute is ProxyFence.ASYNC for event in (*giving, *taking))

    def paths_from(self, start: int) -> Iterator[Gaps]:
        found = paths(self.trace, [(start, self.second)], self.place.space, _WORK)
        return (self.with_proxy_fence(gaps, start) for gaps in itertools.islice(found, _PATHS))

    def barrier_after(self, site: Site) -> Gaps:
        is_near = Scope.THREAD < self.level <= Scope.CLUSTER
        return (Gap(Missing.BARRIER, self.later.site, self.level, site),) if is_near else ()

    def with_proxy_fence(self, gaps: Gaps, start: int) -> Gaps:
        """A new barrier before an access through the async proxy follows a proxy fence, old or new."""
        barrier = next((gap for gap in gaps if gap.missing is Missing.BARRIER), None)
        if barrier is None or not self.crosses_proxies:
            return gaps
        own = self.trace.events_of(self.trace.events[start].thread, start)
        for event in itertools.takewhile(lambda each: each.kind not in MEETINGS, own):
            if event.site.instruction.attribute is ProxyFence.ASYNC:
                return tuple(gap._replace(other=event.site) if gap is barrier else gap for gap in gaps)
        later = self.trace.events_of(self.later.thread, self.precedence.entry, self.second)
        for event in reversed(later):
            if event.site.instruction.attribute is ProxyFence.ASYNC:
                return tuple(gap._replace(site=event.site) if gap is barrier else gap for gap in gaps)
        return barrier._replace(missing=Missing.PROXY, remedy=self.proxy_fence), *gaps
