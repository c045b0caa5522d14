"""Explain a hang at an mbarrier, or its misuse, by the histories of all the run's mbarriers."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator

from gpusync.checker.engine.state.codes import EventKind, Reason
from gpusync.checker.faults import waits_on_mbarrier
from gpusync.checker.fixes.links import Gap, Gaps, Missing
from gpusync.checker.fixes.pipelines.phases import Phases
from gpusync.checker.fixes.remedies import Amendment, Operand
from gpusync.checker.fixes.trace import Trace
from gpusync.checker.run import Subject
from gpusync.checker.run.results import SURVIVED, Fault, Hang, MbarrierFault, Run, Unawaited
from gpusync.checker.run.sites import Site, is_mbarrier
from gpusync.checker.run.world.threads import ThreadId
from gpusync.ir.mbarriers import MbarrierState
from gpusync.ir.source import Span
from gpusync.ir.types import Agent, Scope

OVERRUNS = (Reason.PHASE_NOT_AWAITED, Reason.BYTES_TOO_EARLY)
"""The faults that show when a thread runs ahead of its pipeline, for whatever reason."""
_LOADS = (Agent.COPY, Agent.REMOTE, Agent.BULK_TRACKED)


def is_overrun(fault: Fault) -> bool:
    return isinstance(fault, MbarrierFault) and fault.reason in OVERRUNS


class Mbarriers:
    def __init__(self, subject: Subject, run: Run, trace: Trace) -> None:
        self.trace, self._events = trace, trace.events
        self.is_cut_short = not all(fault.kind in SURVIVED or is_overrun(fault) for fault in run.faults)
        self._has_read_unset = bool(run.unset_sites)
        self.at = functools.cache(functools.partial(Phases, subject.layout, trace))

    @property
    def all(self) -> list[Phases]:
        return [self.at(address) for address in self.trace.mbarriers]

    def awaited_by(self, thread: ThreadId) -> list[Phases]:
        return [phases for phases in self.all if thread in phases.waiters]

    def hang_gaps(self, hang: Hang) -> Iterator[Gaps]:
        # Blame the smallest group first: a producer has fewer threads than its consumers, and its first wait
        # is the one that should pass at once.
        waiters = sorted(filter(waits_on_mbarrier, hang.waiting), key=lambda each: each.threads)
        stuck = [
            (each.at, MbarrierState.of(each.value), self.at(each.place.address))
            for each in waiters
            if each.place and each.place.address in self.trace.mbarriers
        ]
        for _, state, phases in stuck:
            if state.pending_bytes < 0 or (state.pending_bytes and not state.pending):
                yield from phases.byte_gaps(is_cut_short=bool(state.pending))
        if any(state.pending_bytes < 0 for _, state, _ in stuck):
            return
        yield from self._parity_gaps()
        for at, state, phases in stuck:
            # A thread that has not seen the last phase to complete is waiting for the one after it.
            seen = {self._events[test].source for test in phases.tests_by(at.thread)}
            if not seen.issuperset(phases.completions[-1:]):
                yield phases.flipped(Missing.PARITY, at.site, state.parity)
        if any(state.pending < state.expected and self._has_copies(phases) for _, state, phases in stuck):
            return  # A stage that lacks only some of its arrivals blocks every later wait.
        # A wait that passed in an earlier round is not blamed either, since any other stage may block it.
        tests = (self._events[test] for phases in self.all for test in phases.tests)
        served = {(test.thread, test.site.span) for test in tests if test.source >= 0}
        starved = [
            (at, state, phases)
            for at, state, phases in stuck
            if not phases.updates and (at.thread, at.site.span) not in served
        ]
        has_gone_round = any(any(map(each.passes_at_once, each.tests)) for _, _, each in starved)
        if has_gone_round and (wait := self._dead_end()):
            # Nothing shows which of the waits that starve is the first to lack the consumers' arrival.
            blamed = {at.site.span: phases.blamed(Missing.ANY_ARRIVAL, at.site) for at, _, phases in starved}
            yield tuple(gap._replace(other=wait) for (gap,) in blamed.values())
        for at, state, phases in starved:
            if not any(map(phases.passes_at_once, phases.tests_by(at.thread))):
                yield phases.flipped(Missing.FIRST_ROUND, at.site, state.parity)
        if not any(state.pending_bytes for _, state, _ in stuck):
            yield from (phases.blamed(Missing.ANY_ARRIVAL, at.site) for at, _, phases in starved)

    def _dead_end(self) -> Site | None:
        """Find a wait that has passed, but whose threads never arrive on any mbarrier."""
        arriving = {self._events[index].thread for phases in self.all for index in phases.updates}
        for phases in self.all:
            passed = [self._events[test] for test in phases.tests if self._events[test].source >= 0]
            if passed and arriving.isdisjoint(test.thread for test in passed):
                return passed[0].site
        return None

    def refill_gaps(self, load: Site) -> Iterator[Gaps]:
        yield from self._parity_gaps()
        yield (Gap(Missing.FREE_STAGE, load, Scope.BLOCK),)

    def misuse_gaps(self, fault: MbarrierFault | Unawaited) -> Iterator[Gaps]:
        if not fault.place or fault.place.address not in self.trace.mbarriers:
            return
        phases, thread = self.at(fault.place.address), fault.at.thread
        if fault.reason is Reason.NO_MBARRIER and phases.made and phases.made.thread != thread:
            level = max(phases.made.thread.distance(thread), Scope.BLOCK)
            yield (Gap(Missing.BARRIER, fault.at.site, level, phases.made.site),)
        if fault.reason in (*OVERRUNS, Reason.UNAWAITED):
            yield from phases.byte_gaps(self.is_cut_short)
        if fault.reason not in (*OVERRUNS, Reason.TOO_MANY_ARRIVALS):
            return
        yield from self._parity_gaps()
        updates = (self._events[index] for index in phases.updates)
        arrivals = Counter(each.thread for each in updates if not each.site.instruction.agent)
        # The log has no arrival that was refused.
        runs_ahead = arrivals[thread] + (fault.reason is Reason.TOO_MANY_ARRIVALS) > 1
        unheeded = self._unheeded(phases) if runs_ahead else None
        if unheeded and unheeded.made:
            yield unheeded.blamed(Missing.ANY_WAIT, unheeded.made.site)
        if phases.made and len(arrivals) > (expected := MbarrierState.of(phases.made.value).expected):
            counts = Amendment(Operand.ARRIVALS, expected, len(arrivals), mbarrier=phases.place)
            yield (Gap(Missing.ARRIVALS, phases.made.site, Scope.BLOCK, remedy=counts),)
        if runs_ahead and self._has_copies(phases):
            yield (Gap(Missing.FREE_STAGE, fault.at.site, Scope.BLOCK),)

    def _has_copies(self, phases: Phases) -> bool:
        return any(self._events[update].site.instruction.agent in _LOADS for update in phases.updates)

    def _parity_gaps(self) -> Iterator[Gaps]:
        """A wrong parity at any mbarrier, since its effect may show only at another."""
        for phases in self.all:
            has_copies = self._has_copies(phases)
            tests = phases.tests if has_copies or not phases.updates else ()
            for test in filter(phases.passes_at_once, tests):
                if has_copies or self._goes_on_as_consumer(test):
                    yield phases.flipped(Missing.PARITY, self._events[test].site, 1)
                    return
        for phases in self.all:
            if (again := phases.repeated_wait(phases.tests)) is not None:
                yield phases.flipped(Missing.SAME_PARITY, self._events[again].site, 0)
                return

    def _goes_on_as_consumer(self, test: int) -> bool:
        """Whether a thread seems to read an empty stage after this wait, and then to give it back."""
        after = self.trace.events_of(self._events[test].thread, test)
        following = next((each for each in after if is_mbarrier(each.site.instruction)), None)
        if not (self._has_read_unset and following and following.kind is EventKind.UPDATE):
            return False
        return not following.site.instruction.agent and not MbarrierState.of(following.value).pending_bytes

    def _unheeded(self, overrun: Phases) -> Phases | None:
        """Find an mbarrier that no thread waits on, in the other half of an overrun mbarrier's pipeline.

        A pipeline has *full* and *empty* mbarriers, and the threads that wait on one half arrive on the
        other. If they have not got that far, the other half is taken to be a ring of the same size, where a
        ring is the mbarriers of one `mbarrier.init`.
        """
        for each in self.all:
            is_twin = not overrun.waiters.isdisjoint(self._events[update].thread for update in each.updates)
            if is_twin and not each.tests and not self._is_waited_beside(each):
                return each
        rings: dict[Span, list[Phases]] = defaultdict(list)
        for each in self.all:
            if each.made:
                rings[each.made.site.span].append(each)
        size = len(rings[overrun.made.site.span]) if overrun.made else 0
        unheeded = (
            ring[0] for ring in rings.values() if len(ring) == size and not any(each.tests for each in ring)
        )
        phases = max(unheeded, key=lambda each: bool(each.updates), default=None)
        return phases if phases and (phases.updates or self._has_read_unset) else None

    def _is_waited_beside(self, stage: Phases) -> bool:
        """Whether some thread waits on another mbarrier that the same code signals."""
        spans = {self._events[update].site.span for update in stage.updates}
        awaited = (each for each in self.all if each.tests)
        return any(self._events[update].site.span in spans for each in awaited for update in each.updates)
