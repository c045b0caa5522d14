"""Search a replay's log for the way that one access was meant to reach another, and what it lacks.

A path runs along threads, through barriers, and from an atomic write to a read that saw it, whatever their
orders and scopes. Each thing that would keep it from ordering the two accesses is a gap.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import Enum
from typing import NamedTuple

from gpusync.checker.engine.codes import EventKind, SiteKind
from gpusync.checker.run.events import Event, Log
from gpusync.checker.run.sites import Site
from gpusync.checker.run.threads import ThreadId
from gpusync.ir.types import Order, Scope, Space

_WORK = 300_000
"""Events looked at before the search gives up."""
_VISITS = 3
"""Different paths followed from one event."""


class Missing(Enum):
    RELEASE = "no release"
    ACQUIRE = "no acquire"
    BARRIER = "no barrier"
    SCOPE = "a scope that is too narrow"
    SPACE = "a fence on the wrong memory"
    SEQ_CST = "no seq_cst fence"
    ORDER = "an order that is too weak"
    ATOMIC = "no synchronization"
    LANES = "a mask that leaves out lanes"


class Gap(NamedTuple):
    missing: Missing
    site: Site
    """The access that lacks it. A barrier is missing before this site."""
    level: Scope
    """The scope that holds both threads."""
    other: Site | None = None
    """A barrier is missing after this site, and an acquire before it."""
    fence: Site | None = None
    """A fence in the right place, which is too weak, too narrow or on other memory."""
    misplaced: Site | None = None
    """A fence that would do, but is on the wrong side of the access."""


class _Visit(NamedTuple):
    """The path is in `thread`, which it entered at the event `entry`."""

    thread: ThreadId
    entry: int
    gaps: tuple[Gap, ...]
    seen_at: Scope | None = None
    """If it entered through a read, how far away the writer is. The acquire is still owed."""
    crossed: tuple[Site, Scope] | None = None
    """If it entered from a thread of the block with no barrier, that one's site and distance."""


class _Signal(NamedTuple):
    """The path leaves a thread by the write `exit`."""

    visit: _Visit
    exit: int


class Trace:
    """A log, indexed by thread and by who read what."""

    def __init__(self, log: Log) -> None:
        self.events = list(log)
        self._own: dict[ThreadId, list[int]] = defaultdict(list)
        self._meetings: dict[int, list[int]] = defaultdict(list)
        self._timelines: dict[ThreadId, list[int]] = {}
        self.readers: dict[int, list[int]] = defaultdict(list)
        self.passes: dict[int, list[int]] = defaultdict(list)
        self.signallers: dict[int, dict[ThreadId, None]] = defaultdict(dict)
        """By block, the threads that use atomics or counted barriers."""
        for index, event in enumerate(self.events):
            if event.kind is EventKind.MEET:
                self._meetings[event.thread.block].append(index)
                continue
            self._own[event.thread].append(index)
            if event.site.is_strong or event.kind is EventKind.ARRIVE:
                self.signallers[event.thread.block][event.thread] = None
            if event.site.is_strong and event.kind is not EventKind.WRITE:
                self.readers[event.source].append(index)
            elif event.kind is EventKind.PASS:
                self.passes[event.meeting].append(index)

    def timeline(self, thread: ThreadId) -> list[int]:
        """The thread's events, with the meetings that it took part in."""
        if thread not in self._timelines:
            met = (index for index in self._meetings[thread.block] if takes_part(thread, self.events[index]))
            self._timelines[thread] = sorted([*self._own[thread], *met])
        return self._timelines[thread]

    def between(self, thread: ThreadId, after: int, before: int) -> list[Event]:
        timeline = self.timeline(thread)
        indices = timeline[bisect.bisect_right(timeline, after) : bisect.bisect_left(timeline, before)]
        return [self.events[index] for index in indices]

    def phase(self, thread: ThreadId, index: int) -> tuple[int, int]:
        """The block barriers on either side of an event."""
        barriers = [at for at in self._meetings[thread.block] if not self.events[at].lanes]
        position = bisect.bisect_right(barriers, index)
        bounds = [-1, *barriers, len(self.events)]
        return bounds[position], bounds[position + 1]

    def sightings(self, write: int) -> Iterator[int]:
        """The reads that saw a write, or an update built on it."""
        while readers := self.readers.get(write):
            yield from readers
            updates = (index for index in readers if self.events[index].kind is EventKind.UPDATE)
            write = next(updates, len(self.events))


def takes_part(thread: ThreadId, meeting: Event) -> bool:
    return not meeting.lanes or (
        thread.warp == meeting.thread.warp and bool(meeting.lanes >> thread.lane & 1)
    )


def cost(gaps: tuple[Gap, ...]) -> float:
    """Using a flag that is there is a better guess than adding a barrier."""
    return sum(1.25 if gap.missing is Missing.BARRIER else 1 for gap in gaps)


def _signature(gaps: tuple[Gap, ...]) -> frozenset[object]:
    return frozenset((gap.missing, gap.site.index, gap.level, gap.other and gap.other.index) for gap in gaps)


class _Search:
    """Dijkstra's algorithm, which goes on to give the next best paths."""

    def __init__(self, trace: Trace, goal: int, space: Space) -> None:
        self.trace, self.events = trace, trace.events
        self.goal, self.target = goal, trace.events[goal].thread
        self.space = space
        self.queue: list[tuple[float, int, int, int, _Visit | _Signal | None, tuple[Gap, ...]]] = []
        self.serial = itertools.count()
        self.work = 0

    def push(self, node: _Visit | _Signal | None, gaps: tuple[Gap, ...], entry: int = 0) -> None:
        """Of equal paths, prefer those nearer the goal, and then the later read: it is the one waited on."""
        distance = (
            node.thread.distance(self.target) if isinstance(node, _Visit) else len(Scope) if node else -1
        )
        heapq.heappush(self.queue, (cost(gaps), distance, -entry, next(self.serial), node, gaps))
        self.work += 1

    def enter(self, visit: _Visit) -> None:
        self.push(visit, visit.gaps, visit.entry)

    def paths(self, start: int) -> Iterator[tuple[Gap, ...]]:
        self.enter(_Visit(self.events[start].thread, start, ()))
        followed: dict[object, set[frozenset[object]]] = defaultdict(set)
        while self.queue and self.work < _WORK:
            *_, node, gaps = heapq.heappop(self.queue)
            key = node[:2] if isinstance(node, _Visit) else node and node.exit
            signature = _signature(gaps)
            if signature in followed[key] or (node and len(followed[key]) >= _VISITS):
                continue
            followed[key].add(signature)
            if isinstance(node, _Visit):
                self.walk(node)
            elif node:
                self.hop(node)
            elif gaps:
                yield gaps

    def walk(self, visit: _Visit) -> None:
        """Try each way out of a thread."""
        timeline = self.trace.timeline(visit.thread)
        if visit.thread == self.target and visit.entry < self.goal:
            self.push(None, self.leave(visit, self.goal)[0], visit.entry)
        tried: set[tuple[int, int, int]] = set()
        for index in timeline[bisect.bisect_right(timeline, visit.entry) :]:
            event = self.events[index]
            self.work += 1
            if (event.site.index, event.address, event.lanes) in tried:
                continue
            if event.kind is EventKind.MEET:
                if not visit.crossed:
                    gaps = self.leave(visit, index)[0]
                    for thread in self.neighbours(visit.thread):
                        if takes_part(thread, event):
                            self.enter(_Visit(thread, index, gaps))
            elif event.kind is EventKind.ARRIVE:
                for passed in self.trace.passes[event.meeting]:
                    self.enter(_Visit(self.events[passed].thread, passed, self.leave(visit, index)[0]))
            elif index in self.trace.readers:
                self.push(_Signal(visit, index), self.leave(visit, index)[0])
            else:
                continue
            tried.add((event.site.index, event.address, event.lanes))
        if not visit.crossed and self.events[visit.entry].kind is not EventKind.MEET:
            self.cross(visit)

    def neighbours(self, thread: ThreadId) -> list[ThreadId]:
        """The threads of its block through which the path might go on."""
        goal = [self.target] if self.target.block == thread.block else []
        return [other for other in {*goal, *self.trace.signallers[thread.block]} if other != thread]

    def cross(self, visit: _Visit) -> None:
        opening, closing = self.trace.phase(visit.thread, visit.entry)
        gaps, acquired = self.leave(visit, closing, lead_to=False)
        for thread in self.neighbours(visit.thread):
            crossed = self.events[acquired].site, thread.distance(visit.thread)
            entered = _Visit(thread, opening, gaps, crossed=crossed)
            self.push(entered, (*gaps, Gap(Missing.BARRIER, *crossed)))

    def leave(self, visit: _Visit, exit: int, lead_to: bool = True) -> tuple[tuple[Gap, ...], int]:
        """The gaps of a path that leaves at `exit`, and the event by which it has acquired."""
        onward = self.events[exit].site if lead_to else None
        if visit.crossed and onward:
            # The barrier must come before the fence that releases for the whole block.
            fences = self.fences(visit.thread, visit.entry, exit) if exit != self.goal else []
            first = next(
                (self.events[at].site for at in fences[::-1] if _releases(self.events[at].site)), onward
            )
            return (*visit.gaps, Gap(Missing.BARRIER, first, visit.crossed[1], visit.crossed[0])), visit.entry
        if visit.seen_at is None:
            return visit.gaps, visit.entry
        fences = self.fences(visit.thread, visit.entry, exit)
        elsewhere = self.fences(visit.thread, exit, len(self.events)) + self.fences(
            visit.thread, -1, visit.entry
        )
        gap, at = self.side(Missing.ACQUIRE, _acquires, visit.entry, visit.seen_at, fences, elsewhere)
        return ((*visit.gaps, gap._replace(other=onward)) if gap else visit.gaps), at

    def hop(self, signal: _Signal) -> None:
        """Go from a write to each thread that saw it."""
        visit, write = signal.visit, self.events[signal.exit]
        gaps, acquired = self.leave(visit, signal.exit)
        fences = self.fences(visit.thread, acquired - (acquired != visit.entry), signal.exit)[::-1]
        elsewhere = self.fences(visit.thread, signal.exit, len(self.events))
        elsewhere += self.fences(visit.thread, -1, visit.entry)
        entered = {(visit.thread, -1)}
        for index in self.trace.sightings(signal.exit):
            read = self.events[index]
            self.work += 1
            useless = read.thread == visit.thread or read.site.kind is SiteKind.REDUCTION
            if useless or (read.thread, read.site.index) in entered:
                continue
            entered.add((read.thread, read.site.index))
            level = read.thread.distance(visit.thread)
            narrow = [
                Gap(Missing.SCOPE, site, level) for site in (write.site, read.site) if site.scope < level
            ]
            release, _ = self.side(Missing.RELEASE, _releases, signal.exit, level, fences, elsewhere)
            self.enter(_Visit(read.thread, index, (*gaps, *narrow, *filter(None, [release])), seen_at=level))

    def fences(self, thread: ThreadId, after: int, before: int) -> list[int]:
        timeline = self.trace.timeline(thread)
        indices = timeline[bisect.bisect_right(timeline, after) : bisect.bisect_left(timeline, before)]
        self.work += len(indices) // 8
        return [index for index in indices if self.events[index].kind is EventKind.FENCE]

    def side(
        self,
        missing: Missing,
        orders: Callable[[Site], bool],
        access: int,
        level: Scope,
        fences: list[int],
        elsewhere: list[int],
    ) -> tuple[Gap | None, int]:
        """What one end of a hop lacks, if anything, and the event that does its ordering."""

        def faults(index: int) -> list[Missing]:
            site = self.events[index].site
            wrong = not orders(site), site.scope < level, site.space not in (Space.GENERIC, self.space)
            return list(itertools.compress((missing, Missing.SCOPE, Missing.SPACE), wrong))

        site = self.events[access].site
        if orders(site):
            return None, access
        if fences:
            best = min(fences, key=lambda index: (missing in faults(index), len(faults(index))))
            if not faults(best):
                return None, best
            if missing not in faults(best) or self.events[best].site.scope >= level:
                lack = faults(best)[0]
                return Gap(
                    missing if lack is missing else lack, site, level, fence=self.events[best].site
                ), best
        misplaced = (self.events[index].site for index in elsewhere if not faults(index))
        one_way = next((fence for fence in misplaced if fence.order < Order.ACQ_REL), None)
        return Gap(missing, site, level, misplaced=one_way), access


def _acquires(site: Site) -> bool:
    return site.order.acquires


def _releases(site: Site) -> bool:
    return site.order.releases


def paths(trace: Trace, start: int, goal: int, space: Space) -> Iterator[tuple[Gap, ...]]:
    """The gaps of each path between two events that access `space`, fewest first."""
    return _Search(trace, goal, space).paths(start)
