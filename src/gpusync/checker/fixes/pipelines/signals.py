"""Find what is wrong where an mbarrier was meant to tell one thread that another's access is over."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from gpusync.checker.engine.state.codes import EventKind, Use
from gpusync.checker.faults import in_mbarriers
from gpusync.checker.fixes import placement
from gpusync.checker.fixes.links import Gap, Gaps, Missing
from gpusync.checker.fixes.pipelines.handover import MEETINGS, Handover
from gpusync.checker.fixes.pipelines.mbarriers import Mbarriers
from gpusync.checker.fixes.pipelines.phases import Phases
from gpusync.checker.fixes.remedies import PhaseWait
from gpusync.checker.run.events import Event
from gpusync.checker.run.sites import is_mbarrier
from gpusync.checker.run.world.threads import ThreadId
from gpusync.ir.attributes import AccessKind
from gpusync.ir.program import TENSOR_MEMORY
from gpusync.ir.types import Scope


def signal_gaps(handover: Handover, mbarriers: Mbarriers, signal: int) -> Iterator[Gaps]:
    """For an operation whose completion is the update `signal`."""
    phases = mbarriers.at(handover.trace.events[signal].address)
    if any(map(handover.precedence.includes, phases.sightings(signal))):
        yield from handover.paths_from(signal)
        return
    yield from phases.byte_gaps(mbarriers.is_cut_short)
    yield from _parity_gaps(handover, phases, signal)
    if _has_waited_this_round(handover, phases):
        yield (Gap(Missing.FREE_STAGE, handover.earlier.site, handover.level),)
    if phases.tests_by(handover.later.thread):
        yield _missing_wait(handover, phases, signal)
        return
    if (relay := _unheeded_relay(mbarriers, phases, signal)) is not None:
        yield _missing_wait(handover, mbarriers.at(handover.trace.events[relay].address), relay)
    yield _missing_wait(handover, phases, signal)
    yield from handover.paths_from(signal)


def _unheeded_relay(mbarriers: Mbarriers, phases: Phases, signal: int) -> int | None:
    """The arrival by which a thread that saw the signal passes it on, if nobody ever waits for that."""
    trace = mbarriers.trace
    for seen in phases.sightings(signal)[:1]:
        for index in trace.between(trace.events[seen].thread, seen):
            if _is_arrival(trace.events[index]):
                return None if mbarriers.at(trace.events[index].address).tests else index
    return None


def thread_gaps(handover: Handover, mbarriers: Mbarriers, start: int) -> Iterator[Gaps]:
    """The earlier access is over at the event `start`, so what is missing lies between the two threads."""
    if not any(is_mbarrier(each.site.instruction) for each in (handover.earlier, handover.later)):
        yield from _arrival_gaps(handover, mbarriers, start)
    if handover.is_asynchronous:
        yield from handover.paths_from(start)
        if barrier := handover.barrier_after(handover.trace.events[start].site):
            yield handover.with_proxy_fence(barrier, start)


def _arrival_gaps(handover: Handover, mbarriers: Mbarriers, start: int) -> Iterator[Gaps]:
    arrival = _next_arrival(handover, mbarriers, start)
    if arrival is None:
        yield from _early_arrival(handover, mbarriers, start)
        return
    phases = mbarriers.at(handover.trace.events[arrival].address)
    if any(map(handover.precedence.includes, phases.sightings(arrival))):
        # The arrival was seen, so it is too weak in some way. No stronger one could replace a proxy fence.
        if handover.crosses_proxies and not handover.has_proxy_fence(start, arrival):
            yield (handover.gap(Missing.PROXY, handover.trace.events[arrival].site, handover.proxy_fence),)
        elif not handover.is_asynchronous:
            yield from handover.paths_from(start)
        return
    found = [*_parity_gaps(handover, phases, arrival), *_early_arrival(handover, mbarriers, start)]
    yield from found
    if found or _is_for_later(handover, phases) or _follows_barrier(handover, arrival):
        return
    if not _is_beside_pipeline(handover, phases):
        yield _missing_wait(handover, phases, arrival)


def _is_beside_pipeline(handover: Handover, phases: Phases) -> bool:
    """Whether tensor memory is being allocated or freed, and the mbarrier is only for other warps."""
    later = handover.later
    allocates = handover.earlier.site.instruction.attribute in (
        AccessKind.ALLOCATED,
        AccessKind.PAIR_ALLOCATED,
    )
    frees = handover.place.name == TENSOR_MEMORY and not later.site.instruction.agent
    is_for_others = bool(phases.waiters) and all(each.warp != later.thread.warp for each in phases.waiters)
    return (allocates or frees) and is_for_others


def _has_waited_this_round(handover: Handover, phases: Phases) -> bool:
    """Whether a reader in a loop did wait for its stage, so that the writer has gone a lap ahead."""
    trace, reader = handover.trace, handover.later
    last = max(phases.tests_by(reader.thread, handover.second), default=None)
    if last is None or reader.site.may_write or not placement.is_in_loop(trace.events[last].site.span):
        return False
    has_passed = trace.events[last].source >= 0 and Use.POLLED in trace.events[last].site.use
    return has_passed and not any(map(_is_arrival, trace.events_of(reader.thread, last, handover.second)))


def _is_neighbour(handover: Handover, thread: ThreadId) -> bool:
    """One lane often arrives for its whole warp, or for its warpgroup's operations."""
    return thread.distance(handover.earlier.thread) <= Scope.WARP or handover.is_issuer(thread)


def _is_arrival(event: Event) -> bool:
    return (
        event.kind is EventKind.UPDATE
        and is_mbarrier(event.site.instruction)
        and not event.site.instruction.agent
    )


def _next_arrival(handover: Handover, mbarriers: Mbarriers, start: int) -> int | None:
    """The next arrival, by the thread or else by a neighbour, that may be meant for the later thread."""
    events, ranked = handover.trace.events, []
    for phases in mbarriers.all:
        waiters = phases.waiters
        is_awaited = handover.later.thread in waiters
        # The threads that wait on an mbarrier show whom its arrivals are for.
        is_for_own = bool(waiters) and all(_is_neighbour(handover, each) for each in waiters)
        if is_awaited or not (is_for_own or _is_for_other_role(handover, mbarriers, phases)):
            ranked += [
                (not is_awaited, events[start].thread.distance(events[index].thread), index)
                for index in phases.updates
                if index > start
                and _is_arrival(events[index])
                and _is_neighbour(handover, events[index].thread)
            ]
    return min(ranked)[-1] if ranked else None


def _is_for_other_role(handover: Handover, mbarriers: Mbarriers, phases: Phases) -> bool:
    """Whether both threads wait on the same mbarriers, as consumers do, and only others wait on this one."""
    own, others = (mbarriers.awaited_by(each.thread) for each in (handover.later, handover.earlier))
    return bool(phases.tests) and phases not in own and own == others


def _is_for_later(handover: Handover, phases: Phases) -> bool:
    """Whether the later thread first waits there only after its access and an arrival of its own."""
    first = next(iter(phases.tests_by(handover.later.thread)), -1)
    return first > handover.second and any(
        map(_is_arrival, handover.trace.events_of(handover.later.thread, handover.second, first))
    )


def _follows_barrier(handover: Handover, arrival: int) -> bool:
    """Whether the arrival comes after the later thread's next block barrier, so that a wait would hang."""
    _, closing = handover.trace.phase(handover.later.thread, handover.second)
    return handover.level <= Scope.BLOCK and closing < arrival


def _early_arrival(handover: Handover, mbarriers: Mbarriers, start: int) -> Iterator[Gaps]:
    """The later thread did wait for an arrival, but that arrival did not follow the access."""
    trace, access = handover.trace, handover.trace.events[start]
    exits = (index for thread, index in handover.precedence.exits.items() if _is_neighbour(handover, thread))
    last = max((index for index in exits if index < start and _is_arrival(trace.events[index])), default=None)
    if last is None or _is_for_other_role(handover, mbarriers, mbarriers.at(trace.events[last].address)):
        return
    arrival = trace.events[last]
    backwards = reversed(trace.events_of(arrival.thread, -1, last))
    its_round = itertools.takewhile(lambda each: not is_mbarrier(each.site.instruction), backwards)
    arrives_too = any(each.site.span == arrival.site.span for each in trace.events_of(access.thread, -1))
    speaks_for_others = not (handover.is_issuer(arrival.thread) or arrives_too)
    if speaks_for_others and not any(each.kind in MEETINGS for each in its_round):
        level = arrival.thread.distance(access.thread)
        yield handover.with_proxy_fence((Gap(Missing.BARRIER, arrival.site, level, access.site),), start)
    elif not any(map(trace.observes, trace.events_of(arrival.thread, last, start))):
        yield (Gap(Missing.LATE_ARRIVAL, arrival.site, handover.level, access.site),)


def _parity_gaps(handover: Handover, phases: Phases, signal: int) -> Iterator[Gaps]:
    last = next(filter(handover.precedence.includes, reversed(phases.tests)), None)
    if last is None:
        return
    test = handover.trace.events[last]
    own, asked = phases.tests_by(test.thread, last + 1), phases.number(signal) & 1 ^ 1
    # A producer's first wait, for a stage that is still empty, is meant to pass at once.
    awaits_data = handover.earlier.site.may_write and not handover.later.site.may_write
    if phases.repeated_wait(own) is not None:
        yield phases.flipped(Missing.SAME_PARITY, test.site, asked)
    elif awaits_data and any(map(phases.passes_at_once, own)):
        yield phases.flipped(Missing.PARITY, test.site, asked)


def _missing_wait(handover: Handover, phases: Phases, signal: int) -> Gaps:
    """The wait belongs in the mbarrier's own block, before that block's last step towards the access."""
    events, thread = handover.trace.events, handover.later.thread
    block = phases.made.thread.block if phases.made else thread.block
    exits = [index for each, index in handover.precedence.exits.items() if each.block == block]
    site = events[max(exits, default=handover.second)].site
    is_repeated = any(map(placement.is_in_loop, (handover.earlier.site.span, site.span)))
    wait = PhaseWait(
        in_mbarriers(phases.place),
        phases.number(signal) & 1,
        None if block == thread.block else block,
        Scope.BLOCK if events[signal].thread.block == block else Scope.CLUSTER,
        is_only_phase=len(phases.completions) == 1 and bool(exits) and not is_repeated,
    )
    own = [events[index].site for index in phases.sightings(signal) if events[index].thread == thread]
    late = own[0] if own and not is_repeated and not phases.tests_by(thread, handover.second) else None
    return (handover.gap(Missing.PHASE, site, wait)._replace(misplaced=late),)
