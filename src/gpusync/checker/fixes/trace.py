"""Index a replay's log by thread, and by which reads saw which writes."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpusync.checker.engine.state.codes import EventKind, SiteKind
from gpusync.checker.reference import Group, finishes_after, takes_part
from gpusync.checker.run import Subject
from gpusync.checker.run.events import Event, Log
from gpusync.checker.run.instrumenting.value_flow import value_flow
from gpusync.checker.run.results import Race
from gpusync.checker.run.sites import Site, is_mbarrier
from gpusync.checker.run.world.tasks import ScriptTask
from gpusync.checker.run.world.threads import ThreadId
from gpusync.ir.types import Agent, Scope


def blind_sites(subject: Subject) -> list[Site]:
    """Find the atomics that give their kernel no value, or a value that it never uses."""
    used = {operand for instruction in subject.program.instructions() for operand in instruction.operands}
    strong = (site for site in subject.sites if site.is_strong)
    return [
        site
        for site in strong
        if not site.instruction.results
        or (not site.is_scripted and used.isdisjoint(site.instruction.results))
    ]


def data_loads(subject: Subject) -> list[Site]:
    """Find the volatile loads on which no later access depends. Nobody waits at those."""
    steering = {read for task in subject.kernels for read in value_flow(task.program).steering}
    loads = (site for site in subject.sites if site.kind is SiteKind.ATOMIC_LOAD and not site.is_scripted)
    volatile = (site for site in loads if site.is_volatile)
    return [site for site in volatile if site.instruction not in steering]


class Trace:
    """All the scripts of one host thread count as one thread here, which is named after the first."""

    def __init__(self, subject: Subject, log: Log, unheeded: Iterable[Site] = ()) -> None:
        """Reads at the `unheeded` sites do not count as seeing a signal."""
        self._tasks = subject.tasks
        self._first_script: list[int] = []
        for index, task in enumerate(subject.tasks):
            previous = task.previous if isinstance(task, ScriptTask) else None
            self._first_script.append(index if previous is None else self._first_script[previous])
        self._task_at = [event.thread.task for event in log]
        self.events = [event._replace(thread=self.thread(event.thread)) for event in log]
        self._own: dict[ThreadId, list[int]] = defaultdict(list)
        self._collectives: dict[Group, list[int]] = defaultdict(list)
        self._barriers: dict[Group, list[int]] = defaultdict(lambda: [-1])
        self._timelines: dict[ThreadId, list[int]] = {}
        self._readers: dict[int, list[int]] = defaultdict(list)
        """For each write, the reads of it whose values are used."""
        self._update_of: dict[int, int] = {}
        self._starts: dict[int, int] = {}
        """For each task, the event at which it starts."""
        self.passes: dict[int, list[int]] = defaultdict(list)
        """The PASS events of each collective, by its number."""
        self.signals: set[int] = set()
        """The writes that some thread sees."""
        self.signallers: dict[Group, set[ThreadId]] = defaultdict(set)
        """For each block, the threads that make such writes or arrive at a counted barrier."""
        self.mbarriers: dict[int, list[int]] = defaultdict(list)
        """The operations on each mbarrier, by its address."""

        blind = {site.index for site in (*blind_sites(subject), *unheeded)}
        for index, event in enumerate(self.events):
            if event.kind is EventKind.START:
                self._starts[self._task_at[index]] = index
                continue
            if event.kind is EventKind.COLLECTIVE:
                self._collectives[block_of(event.thread)].append(index)
                if not event.lanes:
                    self._barriers[block_of(event.thread)].append(index)
                continue
            self._own[event.thread].append(index)
            if is_mbarrier(event.site.instruction):
                self.mbarriers[event.address].append(index)
            if event.kind is EventKind.PASS:
                self.passes[event.collective].append(index)
            if event.kind is EventKind.UPDATE:
                self._update_of[event.source] = index
            if _may_observe(event) and event.site.index not in blind:
                self._readers[event.source].append(index)
        self._blind = blind
        self._task_signallers: dict[int, set[ThreadId]] = defaultdict(set)
        for index, event in reversed(list(enumerate(self.events))):
            seen = index in self._readers or self._update_of.get(index) in self.signals
            if seen:
                self.signals.add(index)
            if seen or event.kind is EventKind.ARRIVE:
                self.signallers[block_of(event.thread)].add(event.thread)
                self._task_signallers[self._task_at[index]].add(event.thread)
        self._later_tasks = functools.cache(self._find_later_tasks)

    def thread(self, thread: ThreadId) -> ThreadId:
        """The name that this trace has for a thread of the run."""
        first = self._first_script[thread.task]
        return thread if first == thread.task else thread._replace(task=first)

    @property
    def threads(self) -> list[ThreadId]:
        """Those that have events of their own."""
        return list(self._own)

    def observes(self, event: Event) -> bool:
        """Whether the event is a read that lets its thread know of a write."""
        return _may_observe(event) and event.site.may_read and event.site.index not in self._blind

    def earlier_access(self, race: Race, later: int) -> int | None:
        """The event of a race's first access, given that of its second."""
        first = race.first.site.index, self.thread(race.first.thread)
        for index in reversed(range(later)):
            event = self.events[index]
            if (
                0 <= race.place.address - event.address < event.site.size
                and (event.site.index, event.thread) == first
            ):
                return index
        return None

    def between(self, thread: ThreadId, after: int, before: int | None = None) -> list[int]:
        """The thread's events in a stretch of the log, with the collectives that it took part in."""
        if thread not in self._timelines:
            collectives = self._collectives[block_of(thread)]
            joined = (index for index in collectives if takes_part(thread, self.events[index]))
            self._timelines[thread] = sorted([*self._own[thread], *joined])
        timeline = self._timelines[thread]
        end = None if before is None else bisect.bisect_left(timeline, before)
        return timeline[bisect.bisect_right(timeline, after) : end]

    def events_of(self, thread: ThreadId, after: int, before: int | None = None) -> list[Event]:
        return [self.events[index] for index in self.between(thread, after, before)]

    def phase(self, thread: ThreadId, index: int) -> tuple[int, int]:
        """The block barriers on either side of an event, or else the ends of the log."""
        barriers = self._barriers[block_of(thread)]
        position = bisect.bisect_right(barriers, index)
        return barriers[position - 1], barriers[position] if position < len(barriers) else len(self.events)

    def sightings(self, write: int | None) -> Iterator[int]:
        """The reads that saw a write, or an update built on it."""
        while write in self.signals:
            yield from self._readers.get(write, ())
            write = self._update_of.get(write)

    def missed_writes(self, load: int) -> list[int]:
        """The newest and the first of the writes that a stale load missed."""
        read = self.events[load]
        later = (
            index
            for index in range(read.source + 1, read.newest)
            if self.events[index].address == read.address
            and self.events[index].kind in (EventKind.WRITE, EventKind.UPDATE)
        )
        return [read.newest, *itertools.islice(later, 1)]

    def successors(self, event: int, goal: int) -> Iterator[tuple[int, ThreadId]]:
        """The threads of later tasks through which a path from an event might go on, each with its start."""
        for task in self._later_tasks(self._task_at[event]):
            threads = self._task_signallers[task] | (
                {self.events[goal].thread} if self._task_at[goal] == task else set()
            )
            if task in self._starts:
                yield from ((self._starts[task], thread) for thread in sorted(threads))

    def _find_later_tasks(self, earlier: int) -> list[int]:
        found = {earlier: None}
        for index, task in enumerate(self._tasks[earlier + 1 :], earlier + 1):
            if any(each in found for each in finishes_after(task)):
                found[index] = None
        return list(found)[1:]


def _may_observe(event: Event) -> bool:
    """Whether the event may tell its thread of a write. Of an mbarrier's operations, only a test does."""
    return event.site.is_strong and (event.kind is EventKind.READ or not is_mbarrier(event.site.instruction))


def passes_on_thread(signal: Event) -> bool:
    """Whether a signal orders its thread's earlier work. The completion of a copy does not."""
    return signal.site.instruction.agent not in (Agent.COPY, Agent.BULK_TRACKED)


def block_of(thread: ThreadId) -> Group:
    return thread.group(Scope.BLOCK)
