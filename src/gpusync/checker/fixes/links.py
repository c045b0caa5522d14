"""Search a replay's log for the path by which one access was meant to precede another, and what it lacks.

A path runs along threads, through barriers, from a task to those after it, and from an atomic write to a read
that saw it, whatever their orders and scopes. Each condition of the reference model that the path fails is a
*gap*, such as a missing release.
"""

from __future__ import annotations

import functools
import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from operator import itemgetter
from typing import NamedTuple

from gpusync.checker.engine.state.codes import ABSENT, EventKind
from gpusync.checker.fixes.remedies import Remedy
from gpusync.checker.fixes.trace import Trace, block_of, passes_on_thread
from gpusync.checker.reference import (
    is_acquire,
    is_release,
    orders_space,
    scope_includes,
    space_of,
    takes_part,
)
from gpusync.checker.run.sites import Site, is_mbarrier
from gpusync.checker.run.world.threads import ThreadId
from gpusync.ir.source import OPENCL
from gpusync.ir.types import Order, Scope, Space

_VISITS = 3
"""How many different paths are followed from one event."""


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
    GRID_WAIT = "no wait for the previous kernel"

    # The rest are for asynchronous pipelines.
    WAIT = "no wait"
    COMMIT = "no commit"
    GROUPS = "a wait for too few groups"
    FULL_WAIT = "a wait for reads alone"
    LAST_WAIT = "no wait before the block ends"
    PHASE = "no wait on the mbarrier"
    ANY_WAIT = "no wait for any phase"
    ANY_ARRIVAL = "no arrival in any phase"
    FREE_STAGE = "no wait for a free stage"
    PARITY = "a wait for the wrong parity"
    SAME_PARITY = "a parity that does not alternate"
    FIRST_ROUND = "a first wait that does not pass"
    BYTES = "a wrong count of bytes"
    ARRIVALS = "a wrong count of arrivals"
    LATE_ARRIVAL = "a phase that completes too soon"
    PROXY = "no proxy fence"
    MAP_FENCE = "no tensor-map fence"
    TENSOR_FENCE = "no `tcgen05.fence`"
    CLUSTER_START = "no cluster barrier at the start"
    CLUSTER_END = "no cluster barrier at the end"

    @property
    def is_in_pipeline(self) -> bool:
        members = list(Missing)
        return members.index(self) >= members.index(Missing.WAIT)


class Gap(NamedTuple):
    missing: Missing
    site: Site
    """The access that lacks something. A missing barrier belongs before this site."""
    level: Scope
    """The scope that holds both threads."""
    other: Site | None = None
    """A missing barrier belongs after this site, and a missing acquire belongs before it."""
    fence: Site | None = None
    """A fence in the right place, which is too weak, too narrow or on other memory."""
    misplaced: Site | None = None
    """A fence or a wait that would do, but is on the wrong side of the access."""
    remedy: Remedy | None = None
    """In a pipeline, what to add between `other` and `site`, or to amend at `site`."""
    space: Space = Space.GENERIC
    """The memory that a missing fence must order, if that is known."""


Gaps = tuple[Gap, ...]


class _Visit(NamedTuple):
    """A node of the search: the path is in `thread`, which it entered at the event `entry`."""

    thread: ThreadId
    entry: int
    gaps: Gaps
    seen_at: Scope | None = None
    """If the path entered through a read, the distance to the writer. An acquire must still follow."""
    crossed: tuple[Site, Scope] | None = None
    """If the path came from another thread of the block with no barrier, that thread's site and distance."""


class _Signal(NamedTuple):
    """A node of the search: the path leaves a thread through the write `exit`."""

    visit: _Visit
    exit: int


def _cost(gaps: Gaps) -> float:
    return sum(map(_cost_of, gaps))


def _cost_of(gap: Gap) -> float:
    """Give a gap's cost. The search prefers cheap paths, so costs rank what the user most likely meant.

    A missing barrier costs more than a missing fence, since a flag that is already there was probably meant
    to order the accesses. AMD's wave sync may go anywhere, and could replace both fences of a lock, so it
    costs more than those two. A bare barrier's two fences together cost less than a new barrier.
    """
    if gap.missing is Missing.BARRIER:
        return 2.25 if gap.level is Scope.WARP and gap.site.span.dialect else 1.25
    return 0.375 if gap.site.is_bare else 1


def _signature(gaps: Gaps) -> frozenset[object]:
    return frozenset((gap.missing, gap.site.index, gap.level, gap.other and gap.other.index) for gap in gaps)


def paths(trace: Trace, ends: Sequence[tuple[int, int]], space: Space, work: int) -> Iterator[Gaps]:
    """The gaps of each path from the first event of a pair to the second, cheapest first.

    Each search gives up after looking at about `work` events. In a long run they may all be spent on what
    threads do after the second event, so if no path is found, the search is made again without those.
    """
    for is_bounded in (False, True):
        searches = (_Search(trace, goal, space, is_bounded).steps(start, work) for start, goal in ends)
        found = (gaps for _, gaps in heapq.merge(*searches, key=itemgetter(0)) if gaps)
        if first := next(found, None):
            yield first
            yield from found
            return


class _Search:
    """Dijkstra's algorithm, which goes on to give the next best paths."""

    def __init__(self, trace: Trace, goal: int, space: Space, is_bounded: bool) -> None:
        self.trace, self.events = trace, trace.events
        self.goal, self.target = goal, trace.events[goal].thread
        self.space = space
        self.end = goal if is_bounded else len(self.events)
        """No path goes through this event or a later one."""
        self.queue: list[tuple[float, int, int, int, _Visit | _Signal | None, Gaps]] = []
        self.serial = itertools.count()
        self.work = 0
        self.spreaders: dict[object, set[ThreadId]] = defaultdict(set)

    def may_spread(self, visit: _Visit, gaps: Gaps, *way: object) -> bool:
        """Whether the path may go on to all the thread's neighbours.

        Two threads are enough to reach the block.
        """
        threads = self.spreaders[_signature(gaps), way]
        if len(threads) == 2 or visit.thread in threads:
            return False
        threads.add(visit.thread)
        return True

    def push(self, node: _Visit | _Signal | None, gaps: Gaps, entry: int = 0) -> None:
        """Of equal paths, prefer the one nearer the goal, and then the later read, which ends a wait."""
        if isinstance(node, _Visit):
            distance = int(node.thread.distance(self.target))
        else:
            distance = len(Scope) if node else -1
        heapq.heappush(self.queue, (_cost(gaps), distance, -entry, next(self.serial), node, gaps))
        self.work += 1

    def enter(self, visit: _Visit) -> None:
        self.push(visit, visit.gaps, visit.entry)

    def steps(self, start: int, most_work: int) -> Iterator[tuple[float, Gaps]]:
        """Yield each step's cost, by which searches are merged, and the gaps of any path that it ends."""
        first, instruction = _Visit(self.events[start].thread, start, ()), self.events[start].site.instruction
        if instruction.agent and is_mbarrier(instruction):
            # An operation's completion leads on only through its mbarrier.
            self.push(_Signal(first, start), ())
        else:
            self.enter(first)
        followed: dict[object, set[frozenset[object]]] = defaultdict(set)
        while self.queue and self.work < most_work:
            cost, *_, node, gaps = heapq.heappop(self.queue)
            key = node[:2] if isinstance(node, _Visit) else node and node.exit
            signature = _signature(gaps)
            if signature in followed[key] or (node and len(followed[key]) >= _VISITS):
                continue
            followed[key].add(signature)
            yield cost, () if node else gaps
            if isinstance(node, _Visit):
                self.walk(node)
            elif node:
                self.hop(node)

    def walk(self, visit: _Visit) -> None:
        """Try each way out of a thread, but only the first round of a loop."""
        if visit.thread == self.target and visit.entry < self.goal:
            self.push(None, self.leave(visit, self.goal)[0], visit.entry)
        tried: set[tuple[int, int, int]] = set()
        for index in self.trace.between(visit.thread, visit.entry, self.end):
            event = self.events[index]
            self.work += 1
            way = event.site.index, event.address, event.lanes
            is_collective = event.kind is EventKind.COLLECTIVE and not visit.crossed
            is_signal = index in self.trace.signals and passes_on_thread(event)
            if way in tried or not (is_collective or is_signal or event.kind is EventKind.ARRIVE):
                continue
            tried.add(way)
            gaps = self.leave(visit, index)[0]
            if is_collective:
                if not orders_space(event.site, self.space):
                    gaps = (*gaps, Gap(Missing.SPACE, event.site, event.site.scope, fence=event.site))
                for thread in self.neighbours(visit.thread) if self.may_spread(visit, gaps, index) else ():
                    if takes_part(thread, event):
                        self.enter(_Visit(thread, index, gaps))
            elif event.kind is EventKind.ARRIVE and event.site.is_bare:
                self.meet(visit, index)
            elif event.kind is EventKind.ARRIVE:
                for passed in self.trace.passes[event.collective]:
                    self.enter(_Visit(self.events[passed].thread, passed, gaps))
            else:
                self.push(_Signal(visit, index), gaps)
        if visit.crossed:
            return
        entered_by = self.events[visit.entry].kind
        if entered_by not in (EventKind.COLLECTIVE, EventKind.START):
            self.cross(visit)
        if entered_by is not EventKind.START:
            for start, thread in self.trace.successors(visit.entry, self.goal):
                if thread != visit.thread:
                    self.enter(_Visit(thread, start, self.acquire(visit, start, None)[0]))

    def meet(self, visit: _Visit, arrival: int) -> None:
        """Go through a bare barrier, which needs fences as a signal does."""
        event, (gaps, acquired) = self.events[arrival], self.leave(visit, arrival)
        if visit.crossed or not self.may_spread(visit, gaps, "bare", event.collective):
            return
        fences = self.fences(visit.thread, max(acquired - 1, visit.entry), arrival)[::-1]
        release = functools.cache(lambda level: self.side(Missing.RELEASE, arrival, level, fences)[0])
        for index in self.trace.passes[event.collective]:
            if (thread := self.events[index].thread) != visit.thread:
                level = thread.distance(visit.thread)
                owed = filter(None, [] if event.value == ABSENT else [release(level)])
                visited = _Visit(thread, index, (*gaps, *owed), level)
                self.push(visited, self.acquire(visited, len(self.events), None)[0], index)

    def neighbours(self, thread: ThreadId) -> list[ThreadId]:
        """Give the other threads of the block through which the path might go on."""
        goal = {self.target} if block_of(self.target) == block_of(thread) else set()
        return sorted((goal | self.trace.signallers[block_of(thread)]) - {thread})

    def cross(self, visit: _Visit) -> None:
        """Go to another thread of the block, as if a barrier were there."""
        opening, closing = self.trace.phase(visit.thread, visit.entry)
        gaps, acquired = self.acquire(visit, closing, None)
        warp = visit.thread.group(Scope.WARP)
        if not self.may_spread(visit, gaps, opening, self.events[acquired].site.index, warp):
            return
        for thread in self.neighbours(visit.thread):
            crossed = self.events[acquired].site, thread.distance(visit.thread)
            self.push(_Visit(thread, opening, gaps, crossed=crossed), (*gaps, Gap(Missing.BARRIER, *crossed)))

    def leave(self, visit: _Visit, exit: int) -> tuple[Gaps, int]:
        """Give the gaps of a path that leaves at `exit`, and the event by which it has acquired."""
        onward = self.events[exit].site
        if not visit.crossed:
            return self.acquire(visit, exit, onward)
        if exit != self.goal:
            # The barrier must come before the fence that releases for the whole block.
            fences = (self.events[index].site for index in self.fences(visit.thread, visit.entry, exit)[::-1])
            onward = next((fence for fence in fences if is_release(fence)), onward)
        behind, level = visit.crossed
        return (*visit.gaps, Gap(Missing.BARRIER, onward, level, behind)), visit.entry

    def acquire(self, visit: _Visit, exit: int, onward: Site | None) -> tuple[Gaps, int]:
        if visit.seen_at is None:
            return visit.gaps, visit.entry
        fences = self.fences(visit.thread, visit.entry, exit)
        gap, acquired = self.side(Missing.ACQUIRE, visit.entry, visit.seen_at, fences)
        return ((*visit.gaps, gap._replace(other=onward)) if gap else visit.gaps), acquired

    def hop(self, signal: _Signal) -> None:
        """Go from a write to each thread that saw it."""
        visit, write = signal.visit, self.events[signal.exit]
        gaps, acquired = self.leave(visit, signal.exit)
        # One fence may both acquire and release.
        fences = self.fences(visit.thread, max(acquired - 1, visit.entry), signal.exit)[::-1]
        release = functools.cache(lambda level: self.side(Missing.RELEASE, signal.exit, level, fences)[0])
        entered = set()
        for index in self.trace.sightings(signal.exit):
            if index >= self.end:
                break
            read = self.events[index]
            self.work += 1
            # The thread that issued an operation must wait for its signal like any other.
            is_news = read.thread != visit.thread or bool(write.site.instruction.agent)
            if is_news and (read.thread, read.site.index) not in entered:
                entered.add((read.thread, read.site.index))
                level = read.thread.distance(visit.thread)
                narrow = [
                    Gap(Missing.SCOPE, at, level)
                    for at in (write.site, read.site)
                    if not scope_includes(at, level)
                ]
                visited = _Visit(read.thread, index, (*gaps, *narrow, *filter(None, [release(level)])), level)
                # If the thread never acquires, that cost is certain, and counting it now spares a walk.
                self.push(visited, self.acquire(visited, len(self.events), None)[0], index)

    def fences(self, thread: ThreadId, after: int, before: int | None = None) -> list[int]:
        indices = self.trace.between(thread, after, before)
        self.work += len(indices) // 8
        return [index for index in indices if self.events[index].kind is EventKind.FENCE]

    def side(self, missing: Missing, access: int, level: Scope, fences: list[int]) -> tuple[Gap | None, int]:
        """Give the gap in the release or acquire at one end of a hop, if any, and the event that orders."""

        def flaws(index: int) -> list[Missing]:
            site = self.events[index].site
            needs = {
                missing: is_release(site) if missing is Missing.RELEASE else is_acquire(site),
                Missing.SCOPE: scope_includes(site, level),
                Missing.SPACE: orders_space(site, self.space) and pairs(index),
            }
            return [flaw for flaw, is_met in needs.items() if not is_met]

        def pairs(index: int) -> bool:
            """Whether this fence can pair through the access.

            A `-one-as` scope needs a signal in its own space.
            """
            if not self.events[index].site.is_one_space:
                return True
            return not site.is_bare and self.space in (Space.GENERIC, space_of(self.events[access]))

        site = self.events[access].site
        if missing not in flaws(access) and pairs(access):
            return None, access
        # An OpenCL fence on one space can be mended, since it pairs through any space once it has both flags.
        is_mendable = site.span.dialect == OPENCL and not site.is_bare
        fences = [index for index in fences if is_mendable or pairs(index)]
        if fences:
            best = min(fences, key=lambda index: (missing in flaws(index), len(flaws(index))))
            fence = self.events[best].site
            if not flaws(best):
                return None, best
            if missing not in flaws(best) or (scope_includes(fence, level) and not site.is_bare):
                return Gap(flaws(best)[0], site, level, fence=fence), best
        # An acq_rel fence is not called misplaced, since it is most likely there for its other half.
        fitting = (
            self.events[at].site
            for at in self.fences(self.events[access].thread, -1)
            if not flaws(at) and pairs(at)
        )
        misplaced = next((fence for fence in fitting if fence.order < Order.ACQ_REL), None)
        return Gap(missing, site, level, misplaced=misplaced, space=self.space), access
