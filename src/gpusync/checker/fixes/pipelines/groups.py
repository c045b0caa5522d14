"""Find the wait that an operation lacks, if it is of a kind that completes in commit groups."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gpusync.checker.engine.state.codes import EventKind
from gpusync.checker.fixes import placement
from gpusync.checker.fixes.links import Gap, Gaps, Missing
from gpusync.checker.fixes.pipelines.handover import MEETINGS, Handover
from gpusync.checker.fixes.pipelines.mbarriers import Mbarriers
from gpusync.checker.fixes.pipelines.signals import thread_gaps
from gpusync.checker.fixes.remedies import Amendment, Commit, GroupWait, Operand
from gpusync.checker.fixes.trace import Trace
from gpusync.checker.run.events import Event
from gpusync.checker.run.results import Step
from gpusync.ir.attributes import Completion
from gpusync.ir.types import Agent, Scope


class _Waits(NamedTuple):
    """What follows an operation in its thread, up to `Handover.exit`."""

    commits: int
    lax: tuple[Event, int] | None
    """The last wait before the exit that leaves the operation in flight, and the commits before that wait."""
    covering: int | None
    """The first wait that covers the operation, even if it is after the exit."""


def group_gaps(handover: Handover, mbarriers: Mbarriers) -> Iterator[Gaps]:
    exit, waits = handover.exit, _waits(handover)
    if waits.covering is not None:
        is_in_time = exit is None or waits.covering < exit
        if (
            is_in_time
            or _is_on_the_way(handover, waits.covering)
            or _is_made_by_both(handover, waits.covering)
        ):
            yield from thread_gaps(handover, mbarriers, waits.covering)
        if is_in_time:
            return
    for gap in _wait_gaps(handover, waits):
        behind = handover.earlier.site if gap.missing is Missing.WAIT else gap.site
        yield (gap,) if exit is not None else (gap, *handover.barrier_after(behind))


def _waits(handover: Handover) -> _Waits:
    trace, end = handover.trace, handover.exit or len(handover.trace.events)
    groups, found = 0, _Waits(0, None, None)
    for index in trace.between(handover.giver, handover.first):
        event = trace.events[index]
        if event.site.instruction.agent is not handover.agent:
            continue
        groups += event.kind is EventKind.ASYNC_COMMIT
        is_wait = event.kind is EventKind.ASYNC_WAIT
        only_reads = event.site.instruction.attribute is Completion.READS and handover.earlier.site.may_write
        if is_wait and groups > event.value and not only_reads:
            return found._replace(covering=index)
        if index < end:
            found = _Waits(groups, (event, groups) if is_wait else found.lax, None)
    return found


def _is_on_the_way(handover: Handover, covering: int) -> bool:
    """Whether the later thread has just skipped that wait, which other threads make on its behalf."""
    exit, wait = (handover.trace.events[index] for index in (handover.exit or 0, covering))
    return wait.thread != handover.later.thread and placement.lies_between(
        exit.site.span, wait.site.span, handover.later.site.span
    )


def _is_made_by_both(handover: Handover, covering: int) -> bool:
    """Whether the later thread has just made that wait too, so that only a barrier after it is missing."""
    trace, wait, later = handover.trace, handover.trace.events[covering], handover.later.thread
    if wait.thread == later or any(
        each.kind in MEETINGS for each in trace.events_of(wait.thread, handover.exit or 0, covering)
    ):
        return False
    return any(
        each.site.span == wait.site.span
        for each in trace.events_of(later, handover.precedence.entry, handover.second)
    )


def _wait_gaps(handover: Handover, waits: _Waits) -> list[Gap]:
    events, agent = handover.trace.events, handover.agent
    exit = events[handover.exit or handover.second].site
    late = None if waits.covering is None else events[waits.covering].site
    late = None if late and placement.leaves_loop(exit.span, late.span) else late
    only_reads = agent is Agent.BULK_GROUPED and not handover.earlier.site.may_write
    added = [
        handover.gap(Missing.WAIT, exit, GroupWait(agent, newest, only_reads, not waits.commits))._replace(
            misplaced=late
        )
        for newest in dict.fromkeys([max(waits.commits - 1, 0), 0])
    ]
    if waits.lax is None:
        return added
    wait, commits = waits.lax
    if not commits:
        amended = handover.gap(Missing.COMMIT, wait.site, Commit(agent))
    elif commits > wait.value:
        amended = handover.gap(Missing.FULL_WAIT, wait.site, Amendment(Operand.READ, agent=agent))
    else:
        amended = handover.gap(
            Missing.GROUPS, wait.site, Amendment(Operand.GROUPS, wait.value, commits - 1, agent)
        )
    # To tighten a loop's own wait for the sake of what follows the loop would undo its pipelining.
    return [*added, amended] if placement.leaves_loop(wait.site.span, exit.span) else [amended, *added]


def last_wait_gaps(trace: Trace, store: Step) -> Iterator[Gaps]:
    """For a bulk store that may outlast its block."""
    agent = store.site.instruction.agent
    own = (each for each in trace.events_of(store.thread, -1) if each.site.instruction.agent is agent)
    commits = [each.site for each in own if each.kind is EventKind.ASYNC_COMMIT]
    wait = GroupWait(agent, only_reads=True, commits=not commits)
    yield (Gap(Missing.LAST_WAIT, commits[-1] if commits else store.site, Scope.THREAD, remedy=wait),)
