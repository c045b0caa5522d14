"""Explain a pipeline's fault by a missing wait or proxy fence, or by a wrong parity or count."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from gpusync.checker.engine.state.codes import Cause, EventKind, Reason
from gpusync.checker.faults import is_asynchronous, is_outside_lifetime, is_overlap, steps_of
from gpusync.checker.fixes import placement
from gpusync.checker.fixes.excerpts import excerpt
from gpusync.checker.fixes.links import Gap, Gaps, Missing
from gpusync.checker.fixes.pipelines.fences import fence_gaps
from gpusync.checker.fixes.pipelines.groups import group_gaps, last_wait_gaps
from gpusync.checker.fixes.pipelines.handover import Handover
from gpusync.checker.fixes.pipelines.mbarriers import Mbarriers, is_overrun
from gpusync.checker.fixes.pipelines.signals import signal_gaps, thread_gaps
from gpusync.checker.fixes.remedies import GROUPED, ClusterSync, Commit, GroupWait
from gpusync.checker.fixes.trace import Trace
from gpusync.checker.run import Subject
from gpusync.checker.run.results import BadAccess, Fault, Hang, MbarrierFault, Race, Run, Unawaited, UnsetUse
from gpusync.checker.run.sites import is_mbarrier
from gpusync.ir.source import OPENCL
from gpusync.ir.types import Agent, Scope, Space


def likeliest_cause(faults: Sequence[Fault]) -> Fault:
    """The first of a run's faults, unless that is a typical consequence of a broken pipeline."""
    first = faults[0]
    if not (is_overrun(first) or _is_refill(first) or isinstance(first, UnsetUse | Unawaited)):
        return first
    asynchronous = list(filter(is_asynchronous, faults))
    races = (
        each for each in asynchronous if isinstance(each, Race) and each.first_writes != each.second_writes
    )
    others = (each for each in asynchronous if isinstance(each, MbarrierFault | Hang))
    return next(itertools.chain(races, others), first)


def _is_refill(fault: Fault) -> bool:
    """Whether a load into a stage of a pipeline races with the load of an earlier round."""
    if not (isinstance(fault, Race) and fault.first_writes and fault.second_writes):
        return False
    sites = [step.site for step in steps_of(fault)]
    return all(site.instruction.agent is Agent.BULK_TRACKED for site in sites) and placement.is_in_loop(
        sites[0].span
    )


def pipeline_gaps(subject: Subject, run: Run, fault: Fault) -> list[Gaps]:
    """The ways to explain a fault, likeliest first. There are none for a fault in no pipeline."""
    if isinstance(fault, BadAccess) and is_outside_lifetime(fault):
        missing = Missing.CLUSTER_END if fault.reason is Reason.BLOCK_EXITED else Missing.CLUSTER_START
        return [(Gap(missing, fault.at.site, Scope.CLUSTER, remedy=ClusterSync()),)]
    is_race = isinstance(fault, Race) and fault.reason is Reason.RACE and not fault.is_between_tasks
    if not (
        is_asynchronous(fault) or (is_race and any(is_mbarrier(site.instruction) for site in subject.sites))
    ):
        return []
    log, event = excerpt(
        subject, run.schedule, fault, (fault.place.address,) if isinstance(fault, Race) else ()
    )
    mbarriers = Mbarriers(subject, run, Trace(subject, log))
    if _is_refill(fault):
        found = mbarriers.refill_gaps(steps_of(fault)[0].site)
    elif isinstance(fault, Race):
        found = _race_gaps(mbarriers, fault, event)
    elif isinstance(fault, Hang):
        found = mbarriers.hang_gaps(fault)
    elif isinstance(fault, Unawaited) and not is_mbarrier(fault.at.site.instruction):
        found = last_wait_gaps(mbarriers.trace, steps_of(fault)[0])
    else:
        assert isinstance(fault, MbarrierFault | Unawaited)
        found = mbarriers.misuse_gaps(fault)
    return [gaps for gaps in found if not any(map(_would_deadlock, gaps))]


def _race_gaps(mbarriers: Mbarriers, race: Race, second: int) -> Iterator[Gaps]:
    """Only its wait orders an operation in flight, so each path starts at the operation's completion."""
    trace = mbarriers.trace
    first = trace.earlier_access(race, second)
    if first is None:
        return
    if race.cause >= Cause.PROXY:
        yield fence_gaps(Handover(trace, race.place, first, second), race.cause)
        return
    handover = Handover(trace, race.place, first, second)
    if is_overlap(race) and handover.exit is None:
        return
    # Ordering the accesses as they happened to run might clear the race, and only hide the real fault.
    if _reads_too_soon(handover) or _runs_ahead(handover):
        handover = Handover(trace, race.place, second, first)
    if not handover.agent:
        yield from thread_gaps(handover, mbarriers, handover.first)
    elif handover.earlier.site.span.dialect == OPENCL:
        # OpenCL's `wait_group_events` is a commit, a wait and a barrier in one, but only within a work-group.
        if race.distance <= Scope.BLOCK:
            yield (handover.gap(Missing.WAIT, handover.later.site, GroupWait(handover.agent)),)
    elif (signal := handover.signal) is not None:
        yield from signal_gaps(handover, mbarriers, signal)
    elif handover.agent in GROUPED:
        yield from group_gaps(handover, mbarriers)
    elif handover.agent >= Agent.TENSOR_MMA:
        yield (handover.gap(Missing.COMMIT, handover.later.site, Commit(handover.agent)),)


def _reads_too_soon(handover: Handover) -> bool:
    """Whether the earlier access is a read that also runs before anything has been written there."""
    read, place = handover.earlier.site, handover.place
    if read.may_write or place.space is not Space.SHARED:
        return False
    accesses = (each for each in handover.trace.events if each.site.is_access)
    touching = (each for each in accesses if 0 <= place.address - each.address < each.size)
    while_unset = itertools.takewhile(lambda event: event.kind is EventKind.READ, touching)
    return any(event.site.span == read.span for event in while_unset)


def _runs_ahead(handover: Handover) -> bool:
    """Whether the source has the later access first, counting from the last barrier of both threads."""
    if handover.exit is not None:
        return False
    opening, _ = handover.trace.phase(handover.later.thread, handover.second)
    barrier = handover.trace.events[opening].site.span if opening >= 0 else None
    return placement.comes_first(handover.later.site.span, handover.earlier.site.span, barrier)


def _would_deadlock(gap: Gap) -> bool:
    """A producer's loop and its consumers' cannot meet at a barrier for the whole block."""
    is_wide = gap.missing is Missing.BARRIER and gap.level >= Scope.BLOCK
    return is_wide and gap.other is not None and placement.take_turns(gap.other.span, gap.site.span)
