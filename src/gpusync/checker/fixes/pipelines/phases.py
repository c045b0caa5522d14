"""One mbarrier's history: its phases, their bytes, and who waited for which."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator

from gpusync.checker.engine.state.codes import EventKind, Use
from gpusync.checker.fixes.links import Gap, Gaps, Missing
from gpusync.checker.fixes.remedies import Amendment, Operand
from gpusync.checker.fixes.trace import Trace
from gpusync.checker.run.sites import Site, is_mbarrier
from gpusync.checker.run.world.layout import Layout
from gpusync.checker.run.world.threads import ThreadId
from gpusync.ir.mbarriers import MbarrierState
from gpusync.ir.types import Scope


class Phases:
    def __init__(self, layout: Layout, trace: Trace, address: int) -> None:
        self._trace, events, own = trace, trace.events, trace.mbarriers[address]
        place = layout.place(address, events[own[0]].thread)
        assert place
        self.place = place
        self.made = next((events[index] for index in own if events[index].kind is EventKind.WRITE), None)
        """The initialisation, unless a long log has lost it."""
        self.tests = [index for index in own if events[index].kind is EventKind.READ]
        self.waiters = {events[test].thread for test in self.tests}
        self.updates = [index for index in own if events[index].kind is EventKind.UPDATE]
        self.completions: list[int] = []
        self._bytes: dict[int, int] = {}
        """What each update adds to the pending bytes."""
        before = MbarrierState(0, 0, 0, 0)
        for index in own:
            state = MbarrierState.of(events[index].value)
            if events[index].kind is EventKind.UPDATE:
                self._bytes[index] = state.pending_bytes - before.pending_bytes
                if state.parity != before.parity:
                    self.completions.append(index)
            before = state

    def number(self, event: int) -> int:
        """How many phases were complete before an event."""
        return bisect.bisect_left(self.completions, event)

    def tests_by(self, thread: ThreadId, before: int | None = None) -> list[int]:
        own = (index for index in self.tests if self._trace.events[index].thread == thread)
        return [index for index in own if before is None or index < before]

    def sightings(self, update: int) -> list[int]:
        """The tests that passed once the update's phase was complete."""
        return [index for index in self.tests if self._trace.events[index].source >= update]

    def passes_at_once(self, test: int) -> bool:
        """Whether a thread left its wait before any phase was complete, as it does for parity 1."""
        events, event = self._trace.events, self._trace.events[test]
        if MbarrierState.of(event.value).parity or self.number(test) or Use.POLLED not in event.site.use:
            return False
        following = [events[index] for index in self._trace.between(event.thread, test)[:1]]
        return event.source < 0 and any(each.address != event.address for each in following)

    def repeated_wait(self, tests: Iterable[int]) -> int | None:
        """The first test by which a thread passes one wait for a second time, with no new phase between."""
        passed = set()
        for index in tests:
            event = self._trace.events[index]
            if event.source >= 0 and Use.POLLED in event.site.use:
                if (key := (event.thread, event.site.index, event.source)) in passed:
                    return index
                passed.add(key)
        return None

    def flipped(self, missing: Missing, wait: Site, parity: int) -> Gaps:
        """The gap of a wait that asks for this parity, and should ask for the other."""
        flip = Amendment(Operand.PARITY, parity, parity ^ 1, mbarrier=self.place)
        return (Gap(missing, wait, Scope.BLOCK, remedy=flip),)

    def blamed(self, missing: Missing, site: Site) -> Gaps:
        """The gap of a wait or an arrival that the mbarrier never gets. Only a hint can describe it."""
        return (Gap(missing, site, Scope.BLOCK, remedy=Amendment(Operand.ARRIVALS, mbarrier=self.place)),)

    def _has_next_round(self, count: int) -> bool:
        """Whether the last bytes to land may belong to a later round, whose `expect_tx` has not yet run."""
        if self.number(count) < len(self.completions):
            return True
        since = self._trace.events_of(self._trace.events[count].thread, count, self.updates[-1])
        return any(each.kind is EventKind.READ and is_mbarrier(each.site.instruction) for each in since)

    def byte_gaps(self, is_cut_short: bool) -> Iterator[Gaps]:
        """Give the gap of one phase's `expect_tx`, if the run expected other bytes than landed.

        A run that `is_cut_short` may have stopped between a phase's `expect_tx` and its copies, whichever of
        them comes first.
        """
        counts = [index for index in self.updates if self._bytes[index] > 0]
        expected = sum(self._bytes[index] for index in counts)
        landed = -sum(change for change in self._bytes.values() if change < 0)
        if not counts or not landed or landed == expected or (is_cut_short and landed < expected):
            return
        phases = len({self.number(index) for index in counts})
        if is_cut_short and (landed - expected) * phases <= expected and self._has_next_round(counts[-1]):
            return
        if expected % phases == landed % phases == 0:
            old, new = expected // phases, landed // phases
        elif is_cut_short:
            return
        else:
            # Only one round is wrong, as the last is for a partial tile.
            old = sum(self._bytes[index] for index in counts if self.number(index) == self.number(counts[-1]))
            new = old + landed - expected
        if new > 0:
            amendment = Amendment(Operand.BYTES, old, new, mbarrier=self.place)
            yield (Gap(Missing.BYTES, self._trace.events[counts[-1]].site, Scope.BLOCK, remedy=amendment),)
