"""Decide which unordered conflicts between volatile or relaxed accesses are races.

PTX says that such accesses never race, and many algorithms rely on that. But kernels also keep ordinary data
in them, and hand it over with a *signal*: a flag, a lock or a counter. To tell the two apart, the kernel is
run again as if every signal released and acquired. Such a run is a *probe*. If the probes order every
conflict on some data, the signals were meant to order it, and their missing fences are the fault. If
conflicts remain, the algorithm has to cope with any order. This is a dynamic test of robustness (Lahav and
Margalit, PLDI 2019), which leaves out the words that are used concurrently on purpose.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from itertools import islice

from gpusync.checker.engine.state.codes import Interleaving, Reason, SiteKind, Use
from gpusync.checker.run.instrumenting.site_table import only_stores, relies_on_value
from gpusync.checker.run.instrumenting.value_flow import ValueFlow, value_flow
from gpusync.checker.run.passes.decoding import decode_conflict
from gpusync.checker.run.results import Conflict, Fault, Race, Run, UnsetUse
from gpusync.checker.run.schedules import Schedule, schedules
from gpusync.checker.run.signals.flag_tests import Reading, acts_only_if_torn
from gpusync.checker.run.signals.new_nodes import are_first, is_retried
from gpusync.checker.run.signals.probes import Probe
from gpusync.checker.run.sites import Site
from gpusync.checker.run.subject import Subject
from gpusync.ir.attributes import AtomicOp
from gpusync.ir.flow import reachable
from gpusync.ir.program import Constant
from gpusync.ir.types import Order, Scope, Space

Pair = tuple[int, int]
"""The sites of the earlier and the later access of a conflict."""
Test = Callable[[Site], bool]

PROBES = (
    Schedule(6, interleaving=Interleaving.ROUND_ROBIN),
    Schedule(2, reverse=True, split=True),
    Schedule(10, interleaving=Interleaving.WALK),
    Schedule(11, interleaving=Interleaving.BURSTS, reverse=True),
    Schedule(12, interleaving=Interleaving.DELAYS),
)
"""These schedules interleave the threads. Run one after another, any shared counter would order them."""
FURTHER_PROBES = tuple(islice((each for each in schedules() if each.number > 12 and not each.is_stale), 24))
FURTHER_STEPS = 1 << 21
"""The budget for the FURTHER_PROBES, which a small launch gets before a finding is reported."""


class Signals:
    """Gathers the conflicts of a subject's runs, and then judges them together."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._sites = subject, subject.sites
        self._seen: dict[Pair, tuple[Conflict, Run]] = {}
        """For each pair of sites, the first conflict whose threads are furthest apart, with its run."""
        self._concurrent: set[Pair] = set()
        """The pairs that signals do not always order."""
        self._reached: set[int] = set()
        self._probes: dict[Hashable, Probe] = {}
        self._are_first = functools.cache(functools.partial(are_first, subject))
        self._changes = functools.cache(self._find_changes)
        self._data: dict[int, frozenset[int]] = {}
        """A cache of `_sharing_with`, which is emptied whenever a pair is added."""

    def add(self, result: Run) -> None:
        self._reached.update(result.reached)
        self._data.clear()
        for conflict in result.conflicts:
            if conflict.pair not in self._seen or conflict.distance > self._seen[conflict.pair][0].distance:
                self._seen[conflict.pair] = conflict, replace(result, outputs=(), defined=())
            if not conflict.follows_signal:
                self._concurrent.add(conflict.pair)

    def judge(self) -> list[tuple[Race, Run]]:
        """Give the races and notes, each with a run that shows it. Those that lack a fence come first."""
        found: dict[Pair, Reason] = {}
        rules = self._judge_handover, self._judge_beside_poll, self._judge_under_lock, self._judge_first_store
        for rule in rules:
            for pair in self._seen:
                if pair not in found and (reason := rule(pair)):
                    found[pair] = reason
        unchecked = [pair for pair in self._seen if not self._is_checked(pair)]
        # The fences that a read lacks will most likely order the writes too.
        for pair in () if Reason.UNFENCED in found.values() else unchecked:
            if pair not in found and (reason := self._judge_overwrite(pair)):
                found[pair] = reason
        for pair in unchecked:
            if pair not in found and (self._is_message_test(pair) or self._is_torn_test(pair)):
                found[pair] = Reason.UNFENCED
        for pair in self._seen:
            if pair not in found and self._is_volatile_as_plain(pair):
                found[pair] = Reason.VOLATILE
        shown = ((*self._seen[pair], reason) for pair, reason in found.items())
        return [(decode_conflict(self._subject.layout, each, reason), at) for each, at, reason in shown]

    def with_races_for_unset(self, result: Run) -> Run:
        """Report a volatile load that finds unset memory as a race, if it merely ran before the store."""

        def cause(fault: Fault) -> Fault:
            if isinstance(fault, UnsetUse):
                for each in result.conflicts:
                    if each.pair[0] == fault.at.site.index and self._is_volatile_as_plain(each.pair):
                        return decode_conflict(self._subject.layout, each, Reason.VOLATILE)
            return fault

        return replace(result, faults=tuple(map(cause, result.faults))) if result.faults else result

    def _is_handover(self, pair: Pair) -> bool:
        """Whether the later access relies on a value that the earlier one wrote."""
        return self._seen[pair][0].first_writes and relies_on_value(self._sites[pair[1]])

    def _judge_handover(self, pair: Pair) -> Reason | None:
        if not self._is_handover(pair):
            return None
        return self._reason_if_ordered(
            pair, self._steers, lambda concurrent: not self._rivals(pair, concurrent)
        )

    def _judge_beside_poll(self, pair: Pair) -> Reason | None:
        """Judge a load that takes whatever it finds, on data that another load polls."""
        load = self._sites[pair[1]]
        if not self._is_handover(pair) or Use.ONLY_READS not in load.use or _decides(load):
            return None

        def is_only_polled(concurrent: set[Pair]) -> bool:
            rivals = self._rivals(pair, concurrent)
            return all(pair[1] not in each and self._is_polled(each) for each in rivals) and bool(rivals)

        return self._reason_if_ordered(pair, self._waits, is_only_polled)

    def _judge_under_lock(self, pair: Pair) -> Reason | None:
        """Judge a load under a lock, on data that another load peeks at without the lock."""
        store, load = (self._sites[index] for index in pair)
        is_read = Use.ONLY_READS in load.use and Use.POLLED not in load.use
        if not (is_read and only_stores(store) and self._is_handover(pair)):
            return None

        def excludes_stores(concurrent: set[Pair]) -> bool:
            ends = (
                (self._sites[one], self._sites[other])
                for each in concurrent
                for one, other in (each, each[::-1])
            )
            return not any(only_stores(one) and _copies_of(load)(other) for one, other in ends)

        return self._reason_if_ordered(pair, self._takes_lock, excludes_stores)

    def _judge_first_store(self, pair: Pair) -> Reason | None:
        """Judge the store that initialises a node, even if the published node is used concurrently."""
        store, user = (self._sites[index] for index in pair)
        if not only_stores(store) or only_stores(user):
            return None
        stores = self._copies(store)

        def is_private(concurrent: set[Pair]) -> bool:
            return all(map(stores.isdisjoint, concurrent))

        if any(later in stores for _, later in self._seen) or not is_private(self._concurrent):
            return None
        if not self._are_first(self._seen[pair][1].schedule, stores):
            return None
        links = {link for flow in self._flows for link in flow.links_to(user.instruction)}

        def is_signal(site: Site) -> bool:
            return site.instruction in links or self._waits(site)

        reason = self._reason_if_ordered(pair, is_signal, is_private)
        may_retry = reason is Reason.UNFENCED and Use.DECIDES in user.use
        return None if may_retry and is_retried(self._subject, stores, self._copies(user)) else reason

    def _judge_overwrite(self, pair: Pair) -> Reason | None:
        """Judge a write that may overtake an earlier read or write, so that a wrong value is read or left."""
        first, second = (self._sites[index] for index in pair)
        if self._is_handover(pair):
            return None

        data = self._sharing_data(pair)

        def is_guarded(concurrent: set[Pair]) -> bool:
            return all(data.isdisjoint(each) or self._is_checked(each) for each in concurrent)

        if not is_guarded(self._concurrent) or any(Use.POLLED in self._sites[each].use for each in data):
            return None
        if self._are_stores(pair):
            if any(flow.store_one_constant(first.instruction, second.instruction) for flow in self._flows):
                return None
        # A signal that waits for the first access's value cannot overtake it (PTX ISA 8.10.4, no thin air).
        if any(
            first.instruction in flow.uses and flow.gates_a_write(first.instruction) for flow in self._flows
        ):
            return None
        return self._reason_if_ordered(pair, self._waits, is_guarded)

    def _reason_if_ordered(
        self, pair: Pair, is_signal: Test, is_guarded: Callable[[set[Pair]], bool]
    ) -> Reason | None:
        """Give the reason to report the pair, if the signals order it in every probe, or else None.

        `is_signal` picks the reads that acquire in the probes. `is_guarded` is given the pairs that are still
        concurrent, and says whether the pair's data is free of them.
        """
        takes_all = is_signal == self._steers
        if not is_guarded(self._concurrent):
            return None
        if not (takes_all or any(is_signal(self._sites[index]) for index in self._reached)):
            return None
        conflict, result = self._seen[pair]
        # Shuffles count as signals only between warps. Within a warp, they would order the pair by
        # themselves.
        by_lanes = conflict.distance > Scope.WARP
        reason = Reason.UNFENCED
        if any(self._sites[index].is_volatile for index in pair):
            if not _count(self._probe(result.schedule, _nothing, self._steers, by_lanes), pair):
                reason = Reason.DEPENDENT
                if not self._subject.rules.is_strict:
                    return reason
        # A rare conflict on the same data may show in no schedule but the one that found it.
        data = self._sharing_data(pair)
        showing = [run.schedule for other, (_, run) in self._seen.items() if not data.isdisjoint(other)]
        further = FURTHER_PROBES[: FURTHER_STEPS // max(1, result.steps)]
        tried = list(dict.fromkeys((result.schedule, *PROBES, *showing, *further)))
        probe = self._with_changes(self._changes(_everything, is_signal, by_lanes), by_lanes)
        with probe.each(tried, result.steps) as probed:
            for conflicts in probed:
                left = {conflict.pair for conflict in conflicts}
                # A pair counts as concurrent for other data only if it is left when every signal acquires.
                if takes_all and not left <= self._concurrent:
                    self._concurrent |= left
                    self._data.clear()
                if not is_guarded(self._concurrent | left):
                    return None
        return reason

    def _is_message_test(self, pair: Pair) -> bool:
        """Whether the kernel reads a flag and then data, and tests neither until it has both."""
        result = self._seen[pair][1]
        store, load = (self._sites[index] for index in pair)
        if (store.kind, load.kind) != (SiteKind.ATOMIC_STORE, SiteKind.ATOMIC_LOAD) or not load.use:
            return False
        ran, data = self._ran(pair), self._sharing_data(pair)
        conflicting = {index for each in self._seen for index in each}
        stores = [site for site in ran if site.index in conflicting and site.may_write]
        steers_between = any(map(_decides, ran)) and not self._are_two_loads_in_a_row(ran)
        if steers_between or any(self._feeds(load, site) for site in stores):
            return False

        def is_other_load(site: Site) -> bool:
            return site.index not in data and bool(site.use)

        if not any(map(is_other_load, ran)) or not _count(result.conflicts, pair, follows_signal=True):
            return False
        # With a fence on one side, the flag is the word beside that fence, and not the other data.
        has_fence = any(map(_orders, ran))
        halves = [(_everything, _nothing), (_nothing, is_other_load)]
        cases = _count(result.conflicts, pair)
        if any(
            _count(self._probe(result.schedule, *sides), pair) < cases
            for sides in (halves if has_fence else [(_everything, is_other_load)])
        ):
            return True
        # Both fences may be there, and too narrow.
        distance = Scope(self._seen[pair][0].distance)
        narrow = (site for site in ran if site.kind is SiteKind.FENCE and site.scope < distance)
        widened = {site.index: (site.order, distance) for site in narrow}
        return bool(widened) and _count(self._with_changes(widened).conflicts(result.schedule), pair) < cases

    def _is_torn_test(self, pair: Pair) -> bool:
        """Whether a test of two flags may see the later without the earlier, and act wrongly on that."""
        if not (second := self._reading(pair)) or Use.POLLED in self._sites[pair[1]].use:
            return False
        result = self._seen[pair][1]
        for signal in self._seen:
            if self._is_checked(signal) or not (first := self._reading(signal)) or first[0] is second[0]:
                continue
            if any(acts_only_if_torn(task.program, first, second) for task in self._subject.kernels):
                releases, acquires = (_copies_of(self._sites[index]) for index in signal)
                is_volatile = any(self._sites[index].is_volatile for index in pair)
                now = self._probe(result.schedule, _nothing, acquires) if is_volatile else result.conflicts
                if _count(self._probe(result.schedule, releases, acquires), pair) < _count(now, pair):
                    return True
        return False

    def _reading(self, pair: Pair) -> Reading | None:
        """The pair's load, if it decides a branch and follows a store of a constant."""
        store, load = (self._sites[index] for index in pair)
        if load.kind is SiteKind.ATOMIC_LOAD and Use.DECIDES in load.use and only_stores(store):
            if len(constants := self._constants(store)) == 1:
                return load.instruction, bool(constants[0].value)
        return None

    def _are_two_loads_in_a_row(self, sites: list[Site]) -> bool:
        """Whether the only strong reads that are used are two loads with no branch between them."""
        reads = [site for site in sites if Use.USED in site.use]
        if len(reads) != 2 or any(s.kind is not SiteKind.ATOMIC_LOAD or Use.POLLED in s.use for s in reads):
            return False
        blocks = (block for function in self._subject.program.functions for block in function.blocks)
        return any(all(site.instruction in block.instructions for site in reads) for block in blocks)

    def _is_volatile_as_plain(self, pair: Pair) -> bool:
        """Whether a volatile load uses as ordinary data a value that a concurrent volatile store changes."""
        sites = [self._sites[index] for index in pair]
        if (
            not all(site.is_volatile for site in sites)
            or not self._relies(pair)
            or self._may_be_guarded(pair)
        ):
            return False
        load, store = sorted(sites, key=lambda site: site.kind)
        sharing = [self._sites[index] for index in self._sharing_data(pair)]
        if any(Use.POLLED in site.use for site in sharing):
            return False
        race = decode_conflict(self._subject.layout, self._seen[pair][0], Reason.VOLATILE)
        if is_collision(race, self._subject):
            return self._is_lost_update(load, store)
        is_written_back = any(self._feeds(load, site) for site in sharing if site.may_write)
        if race.distance is Scope.WARP:
            # The last step of a warp's reduction stores to a word that no other lane reads.
            stores = (site for site in self._ran(pair) if site.is_volatile and site.may_write)
            is_written_back |= any(
                flow.feeds(load.instruction, site.instruction)
                and flow.share_array(load.instruction, site.instruction)
                for site in stores
                for flow in self._flows
            )
        if race.distance is Scope.WARP and race.place.space is Space.SHARED and is_written_back:
            return True
        if any(Use.DECIDES in site.use or not site.is_volatile for site in sharing):
            return False
        return is_written_back or not any(
            _orders(site) or Use.DECIDES in site.use for site in self._ran((load.index, store.index))
        )

    def _is_lost_update(self, load: Site, store: Site) -> bool:
        """Whether colliding lanes store what they computed from the load, and never read back to retry."""
        tests = [site for site in self._ran((load.index, store.index)) if Use.DECIDES in site.use]
        return self._feeds(load, store) and not any(
            site.is_volatile and site is not load and flow.share_array(site.instruction, store.instruction)
            for site in tests
            for flow in self._flows
        )

    def _may_be_guarded(self, pair: Pair) -> bool:
        return not self._rivals(pair, self._concurrent)

    def _rivals(self, pair: Pair, concurrent: set[Pair]) -> list[Pair]:
        """The concurrent pairs on the same data in which some access relies on the value that it finds."""
        data = self._sharing_data(pair)
        return [each for each in concurrent if each[0] in data and self._relies(each)]

    def _relies(self, pair: Pair) -> bool:
        return not self._relying.isdisjoint(pair)

    @functools.cached_property
    def _relying(self) -> set[int]:
        return {site.index for site in self._sites if site.is_strong and relies_on_value(site)}

    def _is_checked(self, pair: Pair) -> bool:
        """Whether the pair is a store with a compare-and-swap, or with a load that one validates."""
        return not (self._relies(pair) or self._are_stores(pair))

    def _are_stores(self, pair: Pair) -> bool:
        return all(only_stores(self._sites[index]) for index in pair)

    def _is_polled(self, pair: Pair) -> bool:
        return any(Use.POLLED in self._sites[index].use for index in pair)

    def _sharing_data(self, pair: Pair) -> frozenset[int]:
        """The sites that conflict with these, directly or not, and a compiler's copies of their loads."""
        for index in pair:
            if index not in self._data:
                sharing = self._sharing_with(index)
                self._data.update(dict.fromkeys(sharing, sharing))
        return self._data[pair[0]] | self._data[pair[1]]

    def _sharing_with(self, start: int) -> frozenset[int]:
        pairs = {each for each in (*self._seen, *self._concurrent) if self._relies(each)}
        edges: set[tuple[Hashable, Hashable]] = {*pairs}
        for index in {index for each in pairs for index in each}:
            if (site := self._sites[index]).kind is SiteKind.ATOMIC_LOAD or Use.ONLY_READS in site.use:
                edges.add((index, (site.span, site.use)))
        links: dict[Hashable, list[Hashable]] = defaultdict(list)
        for one, other in edges:
            links[one].append(other)
            links[other].append(one)
        return frozenset(node for node in reachable([start], links) if isinstance(node, int))

    def _ran(self, pair: Pair) -> list[Site]:
        """The sites that ran in the kernels that hold these two."""
        codes = {placed.code for placed in self._subject.layout.placed}
        ranges = [range(c.first_site, c.first_site + len(c.kernel.sites)) for c in codes if c.kernel]
        own = (index for each in ranges if pair[0] in each or pair[1] in each for index in each)
        return [self._sites[index] for index in own if index in self._reached]

    def _copies(self, site: Site) -> frozenset[int]:
        return frozenset(each.index for each in filter(_copies_of(site), self._sites))

    def _feeds(self, load: Site, store: Site) -> bool:
        return any(flow.feeds(load.instruction, store.instruction) for flow in self._flows)

    @functools.cached_property
    def _flows(self) -> list[ValueFlow]:
        return list(map(value_flow, {task.program for task in self._subject.kernels}))

    def _steers(self, site: Site) -> bool:
        """Whether later accesses depend on the value that the site reads.

        A work queue's tickets are left out, since they order threads only by luck.
        """
        if not site.use or any(site.instruction in flow.queue_claims for flow in self._flows):
            return False
        return _decides(site) or any(site.instruction in flow.steering for flow in self._flows)

    def _waits(self, site: Site) -> bool:
        return bool(site.use) and any(site.instruction in flow.waiting for flow in self._flows)

    def _takes_lock(self, site: Site) -> bool:
        """Whether the site tries to put a constant in a word, and branches on what it found there."""
        swaps = site.kind is SiteKind.CAS or site.instruction.attribute in (AtomicOp.EXCHANGE, AtomicOp.OR)
        return swaps and Use.DECIDES in site.use and bool(self._constants(site))

    def _constants(self, site: Site) -> tuple[Constant, ...]:
        return max((flow.constants(site.instruction) for flow in self._flows), key=len, default=())

    def _probe(
        self, schedule: Schedule, releases: Test, acquires: Test, by_lanes: bool = False
    ) -> tuple[Conflict, ...]:
        """The conflicts that are left if some strong writes release and some strong reads acquire.

        With `by_lanes`, shuffles and votes order memory as a warp sync does. So does each step of a wave in
        lockstep, if there is volatile data: a lane may then signal for its whole wave.
        """
        return self._with_changes(self._changes(releases, acquires, by_lanes), by_lanes).conflicts(schedule)

    def _with_changes(self, changes: dict[int, tuple[Order, Scope]], by_lanes: bool = False) -> Probe:
        key = frozenset(changes.items()), by_lanes and self._has_volatile_waves
        if key not in self._probes:
            self._probes[key] = Probe(self._subject.overridden(changes), orders_waves=key[1])
        return self._probes[key]

    @functools.cached_property
    def _has_volatile_waves(self) -> bool:
        return self._subject.rules.lockstep and any(site.is_volatile for site in self._sites)

    def _find_changes(self, releases: Test, acquires: Test, by_lanes: bool) -> dict[int, tuple[Order, Scope]]:
        changes = {}
        for site in self._sites:
            if site.is_strong:
                order = _raised(site, site.may_write and releases(site), site.may_read and acquires(site))
                if order is not site.order:
                    changes[site.index] = order, site.scope
            elif by_lanes and site.kind is SiteKind.LANE_OPERATION:
                changes[site.index] = Order.SEQ_CST, site.scope
        return changes


def is_collision(race: Race, subject: Subject) -> bool:
    """Whether lanes in lockstep have stored different values to one volatile word. OpenCL has no lockstep."""
    is_in_step = subject.rules.lockstep and not race.second.site.instruction.is_one_space
    return race.reason is Reason.VOLATILE and race.distance is Scope.WARP and is_in_step


def _count(conflicts: Iterable[Conflict], pair: Pair, follows_signal: bool = False) -> int:
    return sum(
        each.cases for each in conflicts if each.pair == pair and each.follows_signal >= follows_signal
    )


def _raised(site: Site, releases: bool, acquires: bool) -> Order:
    releases, acquires = releases or site.order.releases, acquires or site.order.acquires
    if site.order is Order.SEQ_CST or not (releases or acquires):
        return site.order
    return Order.ACQ_REL if releases and acquires else Order.RELEASE if releases else Order.ACQUIRE


def _decides(site: Site) -> bool:
    """Whether a branch or an address is computed from the value that the site reads."""
    return bool(site.use & (Use.DECIDES | Use.ADDRESSES))


def _orders(site: Site) -> bool:
    return (site.is_strong or site.kind is SiteKind.FENCE) and site.order is not Order.RELAXED


def _copies_of(original: Site) -> Test:
    """Give a test for the sites that a compiler has copied from this one, as when it unrolls a loop."""
    return lambda site: (site.span, site.kind) == (original.span, original.kind)


def _everything(_site: Site) -> bool:
    return True


def _nothing(_site: Site) -> bool:
    return False
