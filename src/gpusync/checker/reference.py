"""The memory model, as definitions over the log of one run. The tests, the fixes and `tune` all ask it.

The names and sections are those of chapter 8 of the PTX ISA. To those rules it adds warp scope, the order
among a world's tasks, and from LLVM's AMDGPUUsage the bare barriers and the orders on one address space. It
shares no logic with the engine, so each tests the other: there are no clocks here, and a set of events is an
integer with a bit for each index in the log.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpusync.checker.engine.state.codes import ABSENT, SHARED_TAG, EventKind, SiteKind
from gpusync.checker.run.events import Event
from gpusync.checker.run.sites import Site, is_mbarrier
from gpusync.checker.run.world.tasks import KernelTask, ScriptTask, Task, predecessors
from gpusync.checker.run.world.threads import ThreadId
from gpusync.ir.types import Agent, Order, Scope, Space

Events = int
"""A set of events."""
Group = tuple[int, ...]
"""The threads within some scope of one thread, as `ThreadId.group` names them."""
Location = tuple[int, int, bool]
"""An address, a size, and whether the access is half of a 128-bit atomic."""

_READS, _WRITES = (EventKind.READ, EventKind.UPDATE), (EventKind.WRITE, EventKind.UPDATE)
_NEVER_ACQUIRE = (SiteKind.ATOMIC_STORE, SiteKind.REDUCTION, SiteKind.CLUSTER_ARRIVE)
_NEVER_RELEASE = (SiteKind.ATOMIC_LOAD, SiteKind.CLUSTER_WAIT)


def is_read(event: Event) -> bool:
    return event.kind in _READS


def is_write(event: Event) -> bool:
    return event.kind in _WRITES


def location(access: Event) -> Location:
    return access.address, access.size, access.site.is_pair


def space_of(access: Event) -> Space:
    return Space.SHARED if access.address & SHARED_TAG else Space.GLOBAL


def in_async_proxy(access: Event) -> bool:
    """8.6, "Proxies". An asynchronous operation signals its mbarrier through the generic proxy."""
    instruction = access.site.instruction
    return instruction.agent >= Agent.BULK_TRACKED and not is_mbarrier(instruction)


def is_acquire(site: Site) -> bool:
    """8.4, "Operation types". The read of a reduction acquires nothing."""
    return site.order.acquires and site.kind not in _NEVER_ACQUIRE


def is_release(site: Site) -> bool:
    """8.4, "Operation types"."""
    return site.order.releases and site.kind not in _NEVER_RELEASE


def orders_space(site: Site, space: Space, signal: Space = Space.GENERIC) -> bool:
    """A fence or a barrier may order just one address space. GENERIC stands for any space.

    With a `-one-as` scope, a release or an acquire orders only the space of the atomic that is its `signal`.
    """
    named = Space.GENERIC if site.is_access else site.space
    through = signal if site.is_one_space else Space.GENERIC
    return space is Space.GENERIC or {named, through} <= {Space.GENERIC, space}


def in_wave_order(a: Event, b: Event) -> bool:
    """In lockstep, the volatile accesses of one wave take effect in the order in which it makes them."""
    are_volatile = all(site.is_volatile and not site.instruction.is_one_space for site in (a.site, b.site))
    return are_volatile and a.thread.distance(b.thread) <= Scope.WARP


def scope_includes(site: Site, distance: Scope) -> bool:
    """8.5, "Scope": whether an operation's scope includes a thread that is so far from its own."""
    return distance <= site.scope


def overlap(a: Event, b: Event) -> bool:
    """8.2.1, "Overlap"."""
    return a.address < b.address + b.size and b.address < a.address + a.size


def morally_strong(a: Event, b: Event) -> bool:
    """8.7, "Morally strong operations", for two accesses. Program order deals with plain ones.

    The scope of an mbarrier's operation limits only what it orders.
    """
    distance = a.thread.distance(b.thread)
    in_scope = all(scope_includes(s, distance) or is_mbarrier(s.instruction) for s in (a.site, b.site))
    are_alike = location(a) == location(b) and in_async_proxy(a) == in_async_proxy(b)
    return in_scope and a.site.is_strong and b.site.is_strong and are_alike


def conflict(a: Event, b: Event) -> bool:
    """8.7.1, "Conflict and Data-races"."""
    return overlap(a, b) and (is_write(a) or is_write(b))


def observed_write(events: Sequence[Event], index: int) -> int | None:
    """8.9.2, "Observation order": the write that an event reads, if the two are morally strong.

    Observation goes on through updates, so the event also observes whatever that write does.
    """
    read = events[index]
    observes = read.source >= 0 and is_read(read) and morally_strong(events[read.source], read)
    return read.source if observes else None


def causality_order(first: int, observers: Events, before: Events) -> bool:
    """8.9.5, "Causality order": whether an access, or a read that observes it, is among those `before`."""
    return bool(before >> first & 1 or before & observers)


def takes_part(thread: ThreadId, collective: Event) -> bool:
    """Whether a barrier or a warp sync of the thread's block holds the thread."""
    in_mask = thread.warp == collective.thread.warp and bool(collective.lanes >> thread.lane & 1)
    return in_mask or not collective.lanes


def primary_of(task: Task) -> int | None:
    return task.primary if isinstance(task, KernelTask) else None


def finishes_after(task: Task) -> tuple[int, ...]:
    """A stream's work completes in order, so even a dependent that never waits finishes second."""
    primary = primary_of(task)
    return predecessors(task) if primary is None else (*predecessors(task), primary)


class FenceOrder(NamedTuple):
    """8.9.3, "Fence-SC order". The model allows any order, and this says which one is taken."""

    as_run: frozenset[Scope] = frozenset()
    """In each group of these scopes, the fences that reach the whole group are ordered as they ran."""
    forced: Scope | None = None
    """At this scope, F precedes G only if the run leaves no choice.

    That is so if F precedes an access, G follows another, and coherence order puts the first access first.
    """
    has_accesses: bool = False
    """Whether seq_cst accesses have their places in the forced order too, as they do in C++."""


class _Known(NamedTuple):
    """The sets of events that are passed along base causality order.

    Each GPU's fences may have their own order, so `past` and `due` hold a set for each GPU, end to end.
    """

    before: Events = 0
    past: Events = 0
    """The events that precede a seq_cst fence which precedes this point."""
    due: Events = 0
    """The events that the forced order puts before any seq_cst fence from here on."""
    sequenced: Events = 0
    """The events that the forced order puts before any seq_cst access from here on."""

    def __or__(self, other: _Known) -> _Known:
        if other is _NOTHING or other is self:
            return self
        return _Known(self[0] | other[0], self[1] | other[1], self[2] | other[2], self[3] | other[3])

    def without(self, events: Events) -> _Known:
        return _Known(*(part & ~events for part in self)) if events and self is not _NOTHING else self


_NOTHING = _Known()


def _union(parts: Iterable[_Known]) -> _Known:
    return functools.reduce(operator.or_, parts, _NOTHING)


@dataclass
class _Thread:
    known: _Known
    at_last_operation: _Known = _NOTHING
    release_fences: Events = 0
    release_writes: dict[Location, Events] = field(default_factory=dict)
    observed: dict[Location | None, list[int]] = field(default_factory=dict)
    """The writes that the thread has observed at each location, and under None at all of them."""
    acquired: dict[object, int] = field(default_factory=dict)
    """How many of those writes each kind of acquire has already dealt with."""
    passed: list[int] = field(default_factory=list)
    """The uses of barriers at which the thread has waited, for its later acquire fences."""


class BaseCausalityOrder:
    """8.9.5: program order and synchronization, closed under transitivity. C++ calls it happens-before."""

    def __init__(
        self,
        events: Sequence[Event],
        tasks: Sequence[Task],
        fence_order: FenceOrder,
        space: Space = Space.GENERIC,
        hidden: Mapping[int, Events] | None = None,
    ) -> None:
        """Order the accesses to `space`.

        `hidden` gives, for an address, the events that synchronization through that address does not pass on.
        It is only for a log of one task.
        """
        self._events, self._tasks, self._fence_order = events, tasks, fence_order
        self._space, self._hidden = space, hidden or {}
        self._threads: dict[ThreadId, _Thread] = {}
        self._blocks: dict[Group, dict[ThreadId, _Thread]] = defaultdict(dict)
        self._task_threads: dict[int, list[_Thread]] = defaultdict(list)
        self._at_barrier: dict[Group, _Known] = {}
        """What each block knew at its last barrier, for its threads that have had no event yet."""
        self._at_start: dict[int, _Known] = {}
        self._at_signal: dict[int, _Known] = {}
        self._at_end: dict[int, _Known] = {}
        self._at_release: dict[int, _Known] = {}
        self._patterns: dict[int, Events] = {}
        """For each write, the first operations of the release patterns that end in it."""
        self._observed: dict[int, int | None] = {}
        self._arrivals: dict[int, dict[Group, _Known]] = defaultdict(lambda: defaultdict(_Known))
        """For each use of a barrier, what each warp has released by arriving."""
        self._fenced_arrivals: dict[int, list[Events]] = defaultdict(list)
        self._from_fences: dict[tuple[int, Events], _Known] = {}
        self._seq_cst_fences: list[int] = []
        self._before_writes: dict[tuple[Location, Group], Events] = defaultdict(int)
        self._before_reads: dict[tuple[Location, Group], Events] = defaultdict(int)
        self._gpus = sorted({task.device for task in tasks})
        self._in_scope = _Scopes(events)
        self._synchronized: dict[Events, dict[int, _Known]] = defaultdict(dict)

    def before(self, thread: ThreadId) -> Events:
        """What precedes the thread's next event, as far as `follow` has got."""
        return self._thread(thread).known.before

    def follow(self) -> Iterator[Events]:
        """Go through the log, and give the events that precede each access.

        A commit, a wait or a proxy fence has its place in program order too. Any other event gives 0.
        """
        for index, event in enumerate(self._events):
            if event.kind <= EventKind.UPDATE:
                yield self._access(index, event)
                continue
            if EventKind.ASYNC_BEGIN <= event.kind <= EventKind.PROXY_FENCE:
                yield self._step(index, self._thread(event.thread)).before
                continue
            if event.kind is EventKind.FENCE:
                self._fence(index, event)
            elif event.kind is EventKind.COLLECTIVE:
                self._collective(event)
            elif event.kind is EventKind.ARRIVE:
                self._arrive(event)
            elif event.kind is EventKind.PASS:
                self._pass(event)
            elif event.kind <= EventKind.LAUNCH_DEPENDENTS:
                self._task_order(event)
            yield 0

    def _thread(self, name: ThreadId) -> _Thread:
        if name in self._threads:
            return self._threads[name]
        block, task = name.group(Scope.BLOCK), self._tasks[name.task]
        thread = _Thread(self._at_first_event(name))
        if isinstance(task, ScriptTask) and task.previous is not None:
            earlier = self._thread(name._replace(task=task.previous))
            thread.release_fences = earlier.release_fences
            thread.observed, thread.acquired = earlier.observed, earlier.acquired
        self._threads[name] = self._blocks[block][name] = thread
        self._task_threads[name.task].append(thread)
        return thread

    def _at_first_event(self, name: ThreadId) -> _Known:
        return self._at_barrier.get(name.group(Scope.BLOCK)) or self._at_start.get(name.task, _NOTHING)

    def _step(self, index: int, thread: _Thread) -> _Known:
        """Put an event in its thread's program order, and give what precedes it."""
        known = thread.known
        thread.known = thread.at_last_operation = _Known(known.before | 1 << index, *known[1:])
        return known

    def _access(self, index: int, access: Event) -> Events:
        thread, site = self._thread(access.thread), access.site
        if site.is_strong and is_read(access):
            self._observe(index, thread)
            # A test of an mbarrier acquires only if it finds a phase complete, and then it has a source.
            if is_acquire(site) and (access.source >= 0 or not is_mbarrier(site.instruction)):
                self._acquire_pattern(access, thread)
        if site.instruction.agent:
            self._asynchronous(index, thread)
            return thread.known.before
        before, _, _, sequenced = self._step(index, thread)
        if site.is_strong and self._fence_order.forced and not is_mbarrier(site.instruction):
            self._coherence_order(index, thread)
        if site.is_strong and is_write(access):
            self._release_pattern(index, thread)
        thread.at_last_operation = thread.known
        return before | sequenced if sequenced and self._is_in_forced_order(site) else before

    def _asynchronous(self, index: int, thread: _Thread) -> None:
        """8.9.1.1: the access follows its thread's earlier events, but is not in program order.

        The signal of a copy's completion releases nothing but itself.
        """
        instruction = self._events[index].site.instruction
        self._patterns[index], self._at_release[index] = 0, _Known(1 << index)
        if is_mbarrier(instruction):
            self._patterns[index] = 1 << index
            if instruction.agent not in (Agent.COPY, Agent.BULK_TRACKED):
                self._patterns[index] |= thread.release_fences
                self._at_release[index] |= thread.known

    def _fence(self, index: int, fence: Event) -> None:
        thread = self._thread(fence.thread)
        if is_acquire(fence.site):
            self._acquire_pattern(fence, thread)
            if not fence.site.is_one_space:
                kind = "barriers", fence.site.scope, fence.site.space
                for collective in thread.passed[thread.acquired.get(kind, 0) :]:
                    self._acquire_arrivals(fence, collective, thread)
                thread.acquired[kind] = len(thread.passed)
        if fence.site.order is Order.SEQ_CST:
            self._fence_sc_order(index, thread)
        if is_release(fence.site):
            thread.release_fences |= 1 << index
            self._at_release[index] = thread.known
        thread.at_last_operation = thread.known

    def _observe(self, index: int, thread: _Thread) -> None:
        read = self._events[index]
        write = self._observed[index] = observed_write(self._events, index)
        is_arrival = is_mbarrier(read.site.instruction) and is_write(read)
        if write is not None and read.site.kind is not SiteKind.REDUCTION and not is_arrival:
            for key in (None, location(read)):
                writes = thread.observed.setdefault(key, [])
                if not writes or writes[-1] != write:
                    writes.append(write)

    def _release_pattern(self, index: int, thread: _Thread) -> None:
        """8.8: a release fence, or a release on the same location, and then in program order a strong write.

        The host follows C++, in which a release write starts no pattern but the one that ends in itself.
        """
        write = self._events[index]
        releases = 0 if write.site.is_scripted else thread.release_writes.get(location(write), 0)
        if is_release(write.site):
            releases = thread.release_writes[location(write)] = releases | 1 << index
            self._at_release[index] = thread.known
        self._patterns[index] = releases | thread.release_fences

    def _acquire_pattern(self, acquire: Event, thread: _Thread) -> None:
        """8.8: a strong read, and later in program order an acquire fence or an acquire on its location.

        The host follows C++, in which an acquire read ends no pattern but the one that starts in itself.
        """
        site, key = acquire.site, None if acquire.kind is EventKind.FENCE else location(acquire)
        writes = thread.observed.get(key, [])
        kind = key, site.scope, orders_space(site, self._space), site.is_one_space
        unacquired = writes[thread.acquired.get(kind, 0) :]
        if key and site.is_scripted:
            unacquired = [write for write in writes[-1:] if write == acquire.source]
        thread.acquired[kind] = len(writes)
        for write in unacquired:
            released = self._synchronizes_with(write, self._in_scope.of(acquire))
            hidden = self._hidden.get(self._events[write].address, 0)
            thread.known |= self._through(site, released, space_of(self._events[write])).without(hidden)

    def _synchronizes_with(self, write: int, in_scope: Events) -> _Known:
        """8.9.4: what precedes the releases `in_scope` whose patterns end in a write or one it observes."""
        found, chain = self._synchronized[in_scope], []
        link: int | None = write
        while link is not None and link not in found:
            chain.append(link)
            link = self._observed.get(link)
        known = _NOTHING if link is None else found[link]
        for link in reversed(chain):
            released = self._released_by(self._patterns[link] & in_scope, space_of(self._events[link]))
            known = found[link] = known | released
        return known

    def _released_by(self, releases: Events, signal: Space = Space.GENERIC) -> _Known:
        """The releases are one thread's, so the last that orders this space stands for those before it."""
        known = _NOTHING
        while releases:
            last = releases.bit_length() - 1
            site = self._events[last].site
            known = self._through(site, self._at_release[last], signal) | known
            releases = 0 if orders_space(site, self._space, signal) else releases ^ 1 << last
        return known

    def _through(self, site: Site, known: _Known, signal: Space = Space.GENERIC) -> _Known:
        """A fence on another space orders no access to this one, though it passes on the order of fences."""
        return known if orders_space(site, self._space, signal) else known._replace(before=0)

    def _is_in_forced_order(self, site: Site) -> bool:
        forced = self._fence_order.forced
        is_eligible = site.kind is SiteKind.FENCE or self._fence_order.has_accesses
        return bool(forced and is_eligible and site.order is Order.SEQ_CST and scope_includes(site, forced))

    def _coherence_order(self, index: int, thread: _Thread) -> None:
        """8.9.6: in a run with no stale loads, conflicting accesses to a location are in the log's order."""
        access, forced = self._events[index], self._fence_order.forced
        place = location(access), access.thread.group(forced) if forced and forced < Scope.DEVICE else ()
        before, past, due, sequenced = thread.known
        is_sequenced = self._is_in_forced_order(access.site)
        if is_write(access):
            self._before_writes[place] |= self._before_reads.pop(place, 0)
        preceding = self._before_writes[place]
        if own := past | sequenced if is_sequenced else past:
            later = self._before_writes if is_write(access) else self._before_reads
            later[place] |= own & ~self._hidden.get(access.address, 0)
        if is_sequenced:
            sequenced |= preceding | 1 << index
        thread.known = _Known(before, past, due | preceding, sequenced)

    def _fence_sc_order(self, index: int, thread: _Thread) -> None:
        """8.9.4: a seq_cst fence synchronizes with each morally strong one after it in Fence-SC order."""
        fence, as_run = self._events[index], self._fence_order.as_run
        for earlier in self._seq_cst_fences if as_run else ():
            other = self._events[earlier]
            distance = other.thread.distance(fence.thread)
            shared = (s for s in as_run if scope_includes(other.site, s) and scope_includes(fence.site, s))
            if any(distance <= scope for scope in shared):
                thread.known |= self._through(fence.site, self._released_by(1 << earlier))
        self._seq_cst_fences.append(index)
        if self._is_in_forced_order(fence.site):
            before, past, due, sequenced = thread.known
            width = len(self._events)
            is_by_gpu = self._fence_order.forced is Scope.DEVICE
            own_gpu = self._gpus.index(fence.thread.device) * width if is_by_gpu else 0
            if orders_space(fence.site, self._space):
                before |= due >> own_gpu & (1 << width) - 1
                past |= (before | sequenced) << own_gpu
            thread.known = _Known(before, past | due, due, sequenced)

    def _collective(self, collective: Event) -> None:
        """8.9.4: a block's barrier, and likewise a warp sync, synchronizes all the threads that it holds."""
        first = collective.thread
        block = first.group(Scope.BLOCK)
        if collective.lanes:
            lanes = (lane for lane in range(collective.lanes.bit_length()) if collective.lanes >> lane & 1)
            names = (first._replace(thread=first.thread - first.lane + lane, lane=lane) for lane in lanes)
            members = [self._thread(name) for name in names]
        else:
            members = [self._thread(first), *self._blocks[block].values()]
        known = self._through(collective.site, _union(member.known for member in members))
        is_whole = orders_space(collective.site, self._space)
        for member in members:
            member.known = known if is_whole else member.known | known
        if not collective.lanes:
            self._at_barrier[block] = self._at_first_event(first) | known

    def _arrive(self, arrival: Event) -> None:
        """An arrival releases or, if it is relaxed, ends a release pattern. An exit counts as a release."""
        thread, site = self._thread(arrival.thread), arrival.site
        released, warp = self._arrivals[arrival.collective], arrival.thread.group(Scope.WARP)
        if site.kind is SiteKind.LOOP:
            released[warp] |= thread.at_last_operation
        elif arrival.value == ABSENT:
            released[warp] |= thread.known
        else:
            if is_release(site):
                released[warp] |= self._through(site, thread.known)
            if fences := thread.release_fences & ~self._in_scope.one_space:
                self._fenced_arrivals[arrival.collective].append(fences)

    def _pass(self, wait: Event) -> None:
        """8.9.4: each arrival at a counted or cluster barrier synchronizes with each wait for it.

        At a bare barrier, it does so only with an acquire fence after the wait.
        """
        thread = self._thread(wait.thread)
        thread.passed.append(wait.collective)
        if is_acquire(wait.site):
            self._acquire_arrivals(wait, wait.collective, thread)

    def _acquire_arrivals(self, acquire: Event, collective: int, thread: _Thread) -> None:
        """AMDGPUUsage, "Execution Barriers": the scopes and the spaces are those of the fences."""
        scope, in_scope = acquire.site.scope, self._in_scope.of(acquire)
        if (collective, in_scope) not in self._from_fences:
            fences = (self._released_by(each & in_scope) for each in self._fenced_arrivals[collective])
            self._from_fences[collective, in_scope] = _union(fences)
        own = acquire.thread.group(scope)
        arrivals = (known for warp, known in self._arrivals[collective].items() if warp[: len(own)] == own)
        thread.known |= self._through(
            acquire.site, _union(arrivals) | self._from_fences[collective, in_scope]
        )

    def _task_order(self, event: Event) -> None:
        """A task starts after its predecessors end. A dependent follows its primary only once it has waited.

        Until then it follows what its primary was certain to follow by the time that it signalled.
        """
        index = event.thread.task
        primary = primary_of(self._tasks[index])
        if event.kind is EventKind.START:
            known = _union(map(self._end_of, predecessors(self._tasks[index])))
            known |= _NOTHING if primary is None else self._at_signal[primary]
            self._at_start[index] = self._at_signal[index] = known
            self._thread(event.thread)
        elif primary is not None and event.kind is EventKind.GRID_WAIT:
            self._thread(event.thread).known |= self._end_of(primary)
        elif primary is not None:
            self._at_signal[index] |= self._end_of(primary)

    def _end_of(self, task: int) -> _Known:
        if task not in self._at_end:
            earlier = _union(map(self._end_of, finishes_after(self._tasks[task])))
            self._at_end[task] = earlier | _union(thread.known for thread in self._task_threads[task])
        return self._at_end[task]


class _Scopes:
    """The scope rule of `morally_strong`, between an acquire and all the releases of a log at once."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._by_scope: dict[Scope, dict[Group, Events]] = defaultdict(lambda: defaultdict(int))
        """The releases of each scope, by the group that their scope includes."""
        self._by_thread: dict[ThreadId, Events] = defaultdict(int)
        self.one_space = 0
        """The releases that have a `-one-as` scope."""
        for index, event in enumerate(events):
            if event.kind <= EventKind.FENCE and is_release(event.site):
                self.one_space |= event.site.is_one_space << index
                self._by_scope[event.site.scope][event.thread.group(event.site.scope)] |= 1 << index
                self._by_thread[event.thread] |= 1 << index
        self._made_in: dict[Scope, dict[Group, Events]] = {}
        self._found: dict[tuple[ThreadId, Scope], Events] = {}

    def of(self, acquire: Event) -> Events:
        """The releases whose scope includes the acquire's thread, and whose thread the acquire's includes."""
        key = thread, scope = acquire.thread, acquire.site.scope
        if key not in self._found:
            including = sum(groups.get(thread.group(each), 0) for each, groups in self._by_scope.items())
            self._found[key] = including & self._releases_by_group(scope)[thread.group(scope)]
        return self._found[key]

    def _releases_by_group(self, scope: Scope) -> dict[Group, Events]:
        if scope not in self._made_in:
            groups = self._made_in[scope] = defaultdict(int)
            for thread, releases in self._by_thread.items():
                groups[thread.group(scope)] |= releases
        return self._made_in[scope]


def data_race(events: Sequence[Event], first: int, second: int, observers: Events, before: Events) -> bool:
    """8.7.1, "Conflict and Data-races". `observers` are those of `first`, and `before` precede `second`."""
    a, b = events[first], events[second]
    return conflict(a, b) and not morally_strong(a, b) and not causality_order(first, observers, before)
