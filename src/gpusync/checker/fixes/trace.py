"""A replay's log, indexed by thread and by who read what."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator

from gpusync.checker.engine.codes import EventKind
from gpusync.checker.run import Subject
from gpusync.checker.run.events import Event, Log
from gpusync.checker.run.sites import Site
from gpusync.checker.run.threads import ThreadId


def blind_sites(subject: Subject) -> list[Site]:
    """The atomics that give the kernel no value, or one that it never looks at."""
    used = {operand for instruction in subject.program.instructions() for operand in instruction.operands}
    return [site for site in subject.sites if site.is_strong and used.isdisjoint(site.instruction.results)]


class Trace:
    def __init__(self, subject: Subject, log: Log) -> None:
        self.events = list(log)
        self._own: dict[ThreadId, list[int]] = defaultdict(list)
        self._meetings: dict[int, list[int]] = defaultdict(list)
        self._barriers: dict[int, list[int]] = defaultdict(lambda: [-1])
        self._timelines: dict[ThreadId, list[int]] = {}
        self._readers: dict[int, list[int]] = defaultdict(list)
        """By write, the reads of it whose values are looked at."""
        self._update_of: dict[int, int] = {}
        self.passes: dict[int, list[int]] = defaultdict(list)
        """By meeting."""
        self.signals: set[int] = set()
        """The writes that somebody sees."""
        self.signallers: dict[int, set[ThreadId]] = defaultdict(set)
        """By block, the threads that make those, or arrive at a counted barrier."""

        blind = {site.index for site in blind_sites(subject)}
        for index, event in enumerate(self.events):
            if event.kind is EventKind.MEET:
                self._meetings[event.thread.block].append(index)
                if not event.lanes:
                    self._barriers[event.thread.block].append(index)
                continue
            self._own[event.thread].append(index)
            if event.kind is EventKind.PASS:
                self.passes[event.meeting].append(index)
            if event.kind is EventKind.UPDATE:
                self._update_of[event.source] = index
            if event.site.is_strong and event.site.index not in blind:
                self._readers[event.source].append(index)
        for index, event in reversed(list(enumerate(self.events))):
            seen = index in self._readers or self._update_of.get(index) in self.signals
            if seen:
                self.signals.add(index)
            if seen or event.kind is EventKind.ARRIVE:
                self.signallers[event.thread.block].add(event.thread)

    def between(self, thread: ThreadId, after: int, before: int | None = None) -> list[int]:
        """The thread's events in a stretch of the log, with the meetings that it took part in."""
        if thread not in self._timelines:
            met = (index for index in self._meetings[thread.block] if takes_part(thread, self.events[index]))
            self._timelines[thread] = sorted([*self._own[thread], *met])
        timeline = self._timelines[thread]
        end = None if before is None else bisect.bisect_left(timeline, before)
        return timeline[bisect.bisect_right(timeline, after) : end]

    def phase(self, thread: ThreadId, index: int) -> tuple[int, int]:
        """The block barriers on either side of an event, or else the ends of the log."""
        barriers = self._barriers[thread.block]
        position = bisect.bisect_right(barriers, index)
        return barriers[position - 1], barriers[position] if position < len(barriers) else len(self.events)

    def sightings(self, write: int | None) -> Iterator[int]:
        """The reads that saw a write, or an update built on it."""
        while write in self.signals:
            yield from self._readers.get(write, ())
            write = self._update_of.get(write)


def takes_part(thread: ThreadId, meeting: Event) -> bool:
    return not meeting.lanes or (
        thread.warp == meeting.thread.warp and bool(meeting.lanes >> thread.lane & 1)
    )
