"""The twin's rules for asynchronous operations and proxies, as searches of a run's log.

The reference's base causality order puts waits, signals and proxy fences in order. An access precedes another
if the right ones of those lie between the two. The section numbers are those of the PTX ISA.
"""

import functools
from collections import defaultdict
from dataclasses import replace

from gpusync.checker.engine.state.codes import EventKind, SiteKind
from gpusync.checker.reference import (
    BaseCausalityOrder,
    FenceOrder,
    conflict,
    in_async_proxy,
    is_read,
    is_write,
    morally_strong,
    observed_write,
    overlap,
    space_of,
)
from gpusync.checker.run.sites import is_mbarrier
from gpusync.ir.attributes import AccessKind, Completion, ProxyFence
from gpusync.ir.ops import WARPGROUP
from gpusync.ir.program import TENSOR_MEMORY
from gpusync.ir.types import Agent, Order, Scope, Space

CORE = (Agent.TENSOR_MMA, Agent.TENSOR_COPY, Agent.TENSOR_SHIFT)
TRACKED = (Agent.REMOTE, Agent.BULK_TRACKED)
SHARERS = {Agent.WGMMA: WARPGROUP, Agent.TENSOR_LOAD: 32, Agent.TENSOR_STORE: 32}
PIPELINED = {
    (Agent.TENSOR_MMA, Agent.TENSOR_MMA),
    (Agent.TENSOR_COPY, Agent.TENSOR_MMA),
    (Agent.TENSOR_SHIFT, Agent.TENSOR_MMA),
    (Agent.TENSOR_SHIFT, Agent.TENSOR_COPY),
    (Agent.TENSOR_MMA, Agent.TENSOR_SHIFT),
}
TENSOR_FENCES = {ProxyFence.TENSOR_BEFORE: Order.RELEASE, ProxyFence.TENSOR_AFTER: Order.ACQUIRE}


def agent_of(event):
    return event.site.instruction.agent


def attribute_of(event):
    return event.site.instruction.attribute


def is_signal(event):
    return bool(agent_of(event)) and is_mbarrier(event.site.instruction)


def is_initialisation(event):
    return attribute_of(event) is AccessKind.MBARRIER and is_write(event) and event.value != 0


def is_invalidation(event):
    return attribute_of(event) is AccessKind.MBARRIER and is_write(event) and event.value == 0


def owner_of(event, agent=None):
    """The first of the threads that share the event's groups."""
    thread, size = event.thread, SHARERS.get(agent or agent_of(event), 1)
    return thread.task, thread.group(Scope.BLOCK), thread.thread - thread.thread % size


def as_set(indices):
    return sum(1 << index for index in set(indices))


def remembered(method):
    """Keep a method's results for as long as its object lasts."""
    return functools.cached_property(lambda self: functools.cache(functools.partial(method, self)))


class AgentTwin:
    """Events are named by their indices in the log, which must be of fresh loads and no seq_cst fence."""

    def __init__(self, subject, run):
        self.events = events = list(run.log)
        self._subject = subject
        self._before = self._orders(events)
        self._signals = self._where(is_signal)
        self._waits = self._where(lambda event: event.kind is EventKind.ASYNC_WAIT)
        self._all_commits = self._where(lambda event: event.kind is EventKind.ASYNC_COMMIT)
        self.pairs, near = [], defaultdict(list)
        """The accesses that overlap and are not morally strong, in the order of the later one."""
        for second, later in enumerate(events):
            if not (is_read(later) or is_write(later)):
                continue
            firsts = near[later.address // 8]
            self.pairs += [
                (first, second)
                for first in firsts
                if overlap(events[first], later) and not morally_strong(events[first], later)
            ]
            # 9.7.16.7: columns are allocated again only once they are free, so they start anew.
            firsts[:] = [] if attribute_of(later) is AccessKind.DISCARD else [*firsts, second]

    def _order(self, events, space):
        return list(BaseCausalityOrder(events, self._subject.tasks, FenceOrder(), space).follow())

    def _orders(self, events):
        return {space: self._order(events, space) for space in (Space.GLOBAL, Space.SHARED)}

    def _where(self, test):
        return [index for index, event in enumerate(self.events) if test(event)]

    @remembered
    def _fences(self, kind):
        return self._where(lambda event: attribute_of(event) is kind)

    @functools.cached_property
    def _at_any_scope(self):
        """The order if every mbarrier's operation had the scope of its cluster."""

        def widened(event):
            is_narrow = is_mbarrier(event.site.instruction)
            return event._replace(site=replace(event.site, scope=Scope.CLUSTER)) if is_narrow else event

        return self._orders([widened(event) for event in self.events])

    @remembered
    def _with_init_fences(self, thread):
        """9.7.13.4: the order if this thread's `fence.mbarrier_init`s were ordinary releases."""

        def ordinary(event):
            if event.thread != thread or attribute_of(event) is not ProxyFence.MBARRIER_INIT:
                return event
            site = replace(event.site, kind=SiteKind.FENCE, order=Order.RELEASE, scope=Scope.CLUSTER)
            return event._replace(kind=EventKind.FENCE, site=site)

        return self._orders([ordinary(event) for event in self.events])

    @functools.cached_property
    def _in_execution(self):
        """9.7.16.6.3: the order if the `tcgen05` fences were ordinary ones, on their outer sides."""
        events, places = [], []
        for event in self.events:
            order, fence = TENSOR_FENCES.get(attribute_of(event)), []
            if order:
                site = replace(event.site, kind=SiteKind.FENCE, order=order, scope=Scope.DEVICE)
                fence = [event._replace(kind=EventKind.FENCE, site=site)]
            events += fence * (order is Order.ACQUIRE)
            places.append(len(events))
            events.append(event._replace(source=places[event.source] if event.source >= 0 else -1))
            events += fence * (order is Order.RELEASE)
        before = self._order(events, Space.SHARED)

        @functools.cache
        def precedes(first, second):
            return bool(before[places[second]] >> places[first] & 1)

        return precedes

    def _commits(self, thread, agent, end):
        commits = (self.events[each] for each in self._all_commits if each < end)
        return sum(each.thread == thread and agent_of(each) is agent for each in commits)

    def _waits_for(self, index, agent):
        """The waits for the group that the event's thread was filling, by any thread that shares it."""
        event = self.events[index]
        group = self._commits(event.thread, agent, index)
        waits = (each for each in self._waits if agent_of(self.events[each]) is agent)
        return [
            wait
            for wait in waits
            if owner_of(each := self.events[wait]) == owner_of(event, agent)
            and self._commits(each.thread, agent, wait) - each.value > group
            and not (is_write(event) and attribute_of(each) is Completion.READS)
        ]

    @remembered
    def ends(self, index):
        """The events after which an access is over: itself, or the waits and signals that complete it."""
        access = self.events[index]
        agent = agent_of(access)
        if not agent:
            return [index]
        alike = CORE if agent in CORE else (agent,)
        own = (each for each in self._signals if self.events[each].thread == access.thread)
        signals = [each for each in own if each >= index and agent_of(self.events[each]) in alike]
        return signals[:1] if agent in TRACKED else signals + self._waits_for(index, agent)

    def _observers(self, index):
        """8.9.2. Only a test stands for the updates of an mbarrier, since an arrival may have come first."""
        found = [index]
        for later in range(index + 1, len(self.events)) if self.events[index].site.is_strong else ():
            if is_read(self.events[later]) and observed_write(self.events, later) in found:
                found.append(later)
        is_counted = is_mbarrier(self.events[index].site.instruction)
        return [each for each in found if each == index or not (is_counted and is_write(self.events[each]))]

    def is_in_tensor_memory(self, index):
        event = self.events[index]
        return self._subject.layout.place(event.address, event.thread).name == TENSOR_MEMORY

    def precedes(self, first, second, orders=None, with_fences=True):
        """8.9.5, "Causality order"."""
        if not orders and is_initialisation(earlier := self.events[first]):
            orders = self._with_init_fences(earlier.thread)
        before = (orders or self._before)[space_of(self.events[second])]
        return any(self._precedes(each, second, before, with_fences) for each in self._observers(first))

    def _precedes(self, first, second, before, with_fences):
        earlier, later, ends = self.events[first], self.events[second], as_set(self.ends(first))

        def passed(kind, point):
            return [fence for fence in self._fences(kind) if before[point] >> fence & 1]

        if in_async_proxy(later) and with_fences:
            if attribute_of(later) is AccessKind.TENSOR_MAP:
                return any(
                    before[release] & ends
                    for acquire in passed(ProxyFence.MAP_ACQUIRE, second)
                    if 0 <= later.address - self.events[acquire].value < 128
                    and self.events[acquire].thread.distance(later.thread) <= Scope.BLOCK
                    for release in passed(ProxyFence.MAP_RELEASE, acquire)
                    if self.events[release].thread.distance(self.events[acquire].thread)
                    <= min(self.events[release].site.scope, self.events[acquire].site.scope)
                )
            if self.is_in_tensor_memory(second):
                return self._precedes_in_tensor_memory(first, second)
            if not in_async_proxy(earlier):
                spaces = (Space.GENERIC, space_of(later))
                fences = (f for f in passed(ProxyFence.ASYNC, second) if self.events[f].site.space in spaces)
                return any(before[fence] & ends for fence in fences)
        if attribute_of(later) is AccessKind.DISCARD and self._precedes_in_tensor_memory(first, second):
            return True
        return bool(before[second] & ends)

    def _precedes_in_tensor_memory(self, first, second):
        """9.7.16.6: by a thread's own wait, by a pipeline, or by completion and then the pair of fences."""
        earlier, later, ends = self.events[first], self.events[second], self.ends(first)
        precedes = self._in_execution

        def is_own(index):
            return index < second and self.events[index].thread == later.thread

        if any(is_own(end) and not is_signal(self.events[end]) for end in ends):
            return True
        commits = [each for each in self._signals if agent_of(self.events[each]) in CORE]
        givers = self._fences(ProxyFence.TENSOR_BEFORE) + commits
        takers = list(filter(is_own, self._fences(ProxyFence.TENSOR_AFTER)))
        given = [giver for giver in givers if any(precedes(giver, taker) for taker in takers)]
        if any(end == giver or precedes(end, giver) for end in ends for giver in given):
            return True
        if is_own(first) and agent_of(later) in CORE and agent_of(earlier) in CORE:
            between = self.events[first:second]
            if not any(
                each.kind is EventKind.ASYNC_BEGIN and each.thread == later.thread for each in between
            ):
                return True
        is_issued = is_own(first) or any(
            giver > first and self.events[giver].thread == earlier.thread for giver in given
        )
        pair = agent_of(earlier), agent_of(later)
        overwrites_operand = pair == (Agent.TENSOR_MMA,) * 2 and not is_write(earlier)
        return is_issued and pair in PIPELINED and not overwrites_operand

    def races(self):
        """8.7.1, by the ISA alone."""
        conflicts = (pair for pair in self.pairs if conflict(*map(self.events.__getitem__, pair)))
        return [pair for pair in conflicts if not self.precedes(*pair)]
