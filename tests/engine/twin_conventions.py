"""The twin's rules for the conventions that order two accesses, from the table in docs/hopper.md."""

import functools
from collections import defaultdict
from dataclasses import replace

from gpusync.checker.engine.state.codes import Convention, EventKind, SiteKind
from gpusync.checker.reference import (
    conflict,
    in_async_proxy,
    is_acquire,
    is_read,
    is_write,
    overlap,
    space_of,
)
from gpusync.checker.run.sites import is_mbarrier
from gpusync.ir.attributes import AccessKind, BarrierKind, ProxyFence
from gpusync.ir.types import Agent, Order, Scope, Space
from tests.engine.pipelines import MATCHED
from tests.engine.programs import ADDRESS
from tests.engine.twin_agents import (
    CORE,
    AgentTwin,
    agent_of,
    as_set,
    attribute_of,
    is_initialisation,
    is_invalidation,
    is_signal,
    owner_of,
    remembered,
)

ALLOCATIONS = (AccessKind.ALLOCATED, AccessKind.PAIR_ALLOCATED)


def is_copy(event):
    """Whether this is a bulk copy's write to shared memory."""
    return agent_of(event) is Agent.BULK_TRACKED and event.kind is EventKind.WRITE


def warp_of(event):
    return event.thread.group(Scope.WARP)


class ConventionTwin(AgentTwin):
    def conventions(self, first, second):
        """The conventions that may order two accesses."""
        earlier, later = self.events[first], self.events[second]
        in_tensor_memory, wide = self.is_in_tensor_memory(second), self._at_any_scope
        is_complete = self.precedes(first, second, with_fences=False)
        needs_no_fence = in_tensor_memory or attribute_of(later) is AccessKind.TENSOR_MAP
        at_any_scope = self.precedes(first, second, wide, with_fences=not needs_no_fence)
        is_shared = in_async_proxy(later) and space_of(later) is Space.SHARED
        is_operand = is_shared and agent_of(later) >= Agent.WGMMA and not is_write(later)
        reduces = is_read(later) and is_write(earlier)
        is_handed = is_shared and at_any_scope and (needs_no_fence or self._is_fenced_first(first, second))
        holds = {
            Convention.PEER_FREES: is_handed and is_write(later) and not reduces,
            Convention.PAIR_FILLS: is_operand
            and agent_of(later) >= Agent.TENSOR_MMA
            and agent_of(earlier) is not Agent.COPY
            and is_handed,
            Convention.DEFAULT_WAIT: agent_of(earlier) and at_any_scope and self._is_landed(first, second),
            Convention.WGMMA_WAIT: is_shared and is_write(later) and self._is_behind_wgmma(first, second),
            Convention.COPY_OPERANDS: is_operand and agent_of(earlier) is Agent.COPY and is_complete,
            Convention.TENSOR_FENCES: in_tensor_memory and is_complete,
            Convention.TENSOR_ORDER: in_tensor_memory
            and earlier.thread == later.thread
            and {agent_of(earlier), agent_of(later)} <= set(CORE),
            Convention.TWIN_STORES: agent_of(later) is Agent.BULK_GROUPED
            and later.site.kind is SiteKind.STORE
            and (earlier.site, earlier.value) == (later.site, later.value)
            and earlier.thread != later.thread
            and owner_of(earlier, Agent.TENSOR_LOAD) == owner_of(later, Agent.TENSOR_LOAD),
            Convention.MAP_WAIT: attribute_of(earlier) is AccessKind.TENSOR_MAP
            and self._before[Space.GLOBAL][second] & as_set(self._waits_for(first, Agent.BULK_GROUPED)),
            Convention.INIT_FENCE: earlier.site.kind is SiteKind.STORE
            and not agent_of(earlier)
            and space_of(earlier) is Space.SHARED
            and earlier.thread.block == later.thread.block
            and self._is_behind_init_fence(first, second),
            Convention.MATCHED_LANES: is_mbarrier(earlier.site.instruction)
            and is_mbarrier(later.site.instruction)
            and later.kind is EventKind.WRITE
            and self._is_behind_match(first, second),
            Convention.LATE_COMMIT: is_signal(earlier)
            and agent_of(earlier) in CORE
            and earlier.thread.block == later.thread.block
            and is_invalidation(later)
            and self.precedes(first, second, self._from_issue),
            Convention.UNUSED_MBARRIER: is_copy(later)
            and is_initialisation(earlier)
            and earlier.thread == later.thread,
            Convention.SPENT_OBJECT: is_copy(later) and is_complete and self._is_spent(second),
            Convention.ALLOCATED_WORD: is_copy(later)
            and is_complete
            and self._holds_allocation(first, second),
            Convention.RELAXED_CLUSTER: (
                attribute_of(earlier) in ALLOCATIONS or attribute_of(later) is AccessKind.DISCARD
            )
            and not is_complete
            and self.precedes(first, second, self._with_releasing_arrivals, with_fences=False),
            Convention.PAIR_ALLOCATION: is_initialisation(earlier)
            and is_mbarrier(later.site.instruction)
            and self._is_behind_pair_allocation(first, second),
        }
        return {convention for convention, does in holds.items() if does}

    def _is_fenced_first(self, first, second):
        """Whether the proxy fence that an access needs, if any, comes before every narrow arrival."""
        return in_async_proxy(self.events[first]) or any(
            self.events[fence].site.space is not Space.GLOBAL
            and self._at_any_scope[Space.SHARED][second] >> fence & 1
            and (
                self._before[Space.SHARED][fence] & as_set(self.ends(first)) or self._is_landed(first, fence)
            )
            for fence in self._fences(ProxyFence.ASYNC)
        )

    def _is_behind_wgmma(self, first, second):
        load = self.events[first]
        fences = (
            fence
            for fence in self._fences(BarrierKind.WGMMA_FENCE)
            if fence > first and owner_of(self.events[fence], Agent.WGMMA) == owner_of(load, Agent.WGMMA)
        )
        waits = as_set(wait for fence in fences for wait in self._waits_for(fence, Agent.WGMMA))
        is_plain_load = load.site.kind is SiteKind.LOAD and not agent_of(load)
        return is_plain_load and self._at_any_scope[Space.SHARED][second] & waits

    def _is_landed(self, first, second):
        """Whether two accesses are in order if each wait acquires the signals of other blocks.

        No thread's narrow arrival may lie on the way, and no signal stands for a write to global memory.
        """
        earlier = self.events[first]
        before, ends, waits = self._before[space_of(earlier)], as_set(self.ends(first)), 0
        for signal in self._signals:
            event = self.events[signal]
            is_copy_alone = agent_of(event) in (Agent.COPY, Agent.BULK_TRACKED)
            if (1 << signal | (0 if is_copy_alone else before[signal])) & (ends | waits):
                waits |= as_set(
                    test
                    for test in self._observers(signal)
                    if is_acquire(self.events[test].site)
                    and self.events[test].thread.block != event.thread.block
                )
        is_global_write = is_write(earlier) and space_of(earlier) is Space.GLOBAL
        return not is_global_write and (1 << second | before[second]) & waits

    def _is_behind_init_fence(self, first, second):
        """The store's thread fences, and a cluster barrier of any order lies between the two accesses."""
        orders = self._with_init_fences(self.events[first].thread), self._with_releasing_arrivals
        return all(self.precedes(first, second, each) for each in orders)

    def _is_behind_match(self, first, second):
        """The log has no `match.any`, so each lane reads the word MATCHED just after one."""
        use = self.events[first]
        marks = self._where(
            lambda event: event.address == ADDRESS + MATCHED and warp_of(event) == warp_of(use)
        )

        def earlier_matches(thread, index):
            return sum(mark < index and self.events[mark].thread == thread for mark in marks)

        return not agent_of(use) and any(
            self._before[Space.SHARED][second] >> mark & 1
            and earlier_matches(self.events[mark].thread, mark) >= earlier_matches(use.thread, first)
            for mark in marks
        )

    def _is_behind_pair_allocation(self, first, second):
        """As in the evidence, a cluster barrier of any order must also lie between the two."""
        stores = self._fences(AccessKind.PAIR_ALLOCATED)
        maker, user = self.events[first], self.events[second]
        return (
            maker.thread.block ^ user.thread.block == 1
            and any(warp_of(self.events[each]) == warp_of(maker) for each in stores)
            and any(warp_of(self.events[each]) == warp_of(user) for each in stores if each < second)
            and self.precedes(first, second, self._with_releasing_arrivals)
        )

    @remembered
    def _accesses_before(self, index):
        access = self.events[index]
        return [each for each, event in enumerate(self.events[:index]) if overlap(event, access)]

    def _holds_allocation(self, first, second):
        """Whether, until the second access, the first one's word has what `tcgen05.alloc` put there."""
        accesses = (self.events[each] for each in self._accesses_before(second))
        writes = [each for each in accesses if is_write(each) and overlap(each, self.events[first])]
        return writes and attribute_of(writes[-1]) in ALLOCATIONS

    def _is_spent(self, index):
        """Whether a word was last used as an mbarrier, or copied out as a tensor map.

        To overwrite an mbarrier that is still valid is a misuse of its own.
        """
        last = self.events[self._accesses_before(index)[-1]]
        return is_mbarrier(last.site.instruction) or attribute_of(last) is AccessKind.MAP_SOURCE

    @functools.cached_property
    def _from_issue(self):
        """The order if each `tcgen05.commit` arrived at once, as its thread's own access."""

        def immediate(event):
            if not is_signal(event) or agent_of(event) not in CORE:
                return event
            instruction = replace(event.site.instruction, agent=Agent.NONE)
            return event._replace(site=replace(event.site, instruction=instruction))

        return self._orders([immediate(event) for event in self.events])

    @functools.cached_property
    def _with_releasing_arrivals(self):
        """The order if no arrival at the cluster's barrier were relaxed."""

        def releasing(event):
            is_arrival = event.site.kind is SiteKind.CLUSTER_ARRIVE
            return event._replace(site=replace(event.site, order=Order.RELEASE)) if is_arrival else event

        return self._orders([releasing(event) for event in self.events])

    def first_races(self, is_strict):
        """For each word, give the races of the first access that has any.

        Two accesses to a word do not race if a third lies between them, whatever its signal releases. But a
        late commit is still in flight after the invalidation that it allows.
        """
        before, races = {}, defaultdict(list)
        for first, second in self.pairs:
            found = races[self.events[second].address // 8]
            if found and found[0][1] != second:
                continue
            is_ordered = self.precedes(first, second)
            allowing = set() if is_ordered or is_strict else self.conventions(first, second)
            if is_ordered or allowing - {Convention.LATE_COMMIT}:
                before[second] = before.get(second, 0) | before.get(first, 0) | 1 << first
                found[:] = [pair for pair in found if not before[second] >> pair[0] & 1]
            elif not allowing and conflict(self.events[first], self.events[second]):
                found.append((first, second))
        return filter(None, races.values())
