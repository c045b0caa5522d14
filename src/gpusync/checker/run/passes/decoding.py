"""Decode the engine's records after a pass, as a `Run`."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpusync.checker.engine.state import tables
from gpusync.checker.engine.state.codes import NOBODY, Cause, Convention, Limit, Outcome, Reason
from gpusync.checker.run.events import Event, Log
from gpusync.checker.run.passes.driver import Execution
from gpusync.checker.run.passes.stuck import why_stuck
from gpusync.checker.run.results import (
    BadAccess,
    BarrierFault,
    Conflict,
    Failure,
    Fault,
    Inconclusive,
    LaneFault,
    MbarrierFault,
    Note,
    Race,
    RegisterFault,
    Run,
    Step,
    Unawaited,
)
from gpusync.checker.run.schedules import CHOICE
from gpusync.checker.run.world.layout import Layout
from gpusync.ir.attributes import FailureKind
from gpusync.ir.types import Scope
from gpusync.targets.cpu.messages import message

LANE_REASONS = (Reason.NOT_IN_MASK, Reason.LANE_ELSEWHERE, Reason.ABSENT_SOURCE, Reason.HALF_WAVE)
BARRIER_REASONS = (
    Reason.DIFFERENT_BARRIERS,
    Reason.DIFFERENT_ROUNDS,
    Reason.DIFFERENT_COUNTS,
    Reason.BAD_BARRIER,
    Reason.SKIPPED_BARRIER,
)
MBARRIER_REASONS = (
    Reason.NO_MBARRIER,
    Reason.MBARRIER_OVERWRITTEN,
    Reason.PHASE_NOT_AWAITED,
    Reason.TOO_MANY_ARRIVALS,
    Reason.REMOTE_WAIT,
    Reason.EXPECTED_LATE,
    Reason.BYTES_TOO_EARLY,
)
NOTES = (Reason.SAME_VALUE, Reason.ABSENT_SOURCE, Reason.HALF_WAVE, Reason.CONVENTION)
CONFLICTS = (Reason.CONCURRENT, Reason.AFTER_SIGNAL)
NOT_MODELLED = (FailureKind.UNSUPPORTED, FailureKind.RECURSION)
"""The kinds of failure that are the checker's limits, and no fault of the kernel."""
_SCOPES = np.array(list(Scope), object)
EVENT = np.dtype(tables.LogEntry.ctype())
EVENT.names = Event._fields


def decode_run(execution: Execution) -> Run:
    state, scheduler = execution.world, execution.scheduler
    faults: list[Fault] = []
    notes: list[Note] = []
    diverged = state.outcome in (Outcome.STUCK, Outcome.OUT_OF_STEPS) and _host_awaits_value(execution)
    inconclusive = None if diverged else _limit_hit(execution)
    records = [r for r in fault_records(execution) if r.reason != Reason.HALF_WAVE or not state.joins_halves]
    decoded = [decode_fault(execution.layout, record) for record in records if record.reason not in CONFLICTS]
    for fault in _merged(decoded):
        if isinstance(fault, Note) and fault.reason in NOTES:
            notes.append(fault)
        elif isinstance(fault, Failure) and fault.at.site.instruction.attribute in NOT_MODELLED:
            inconclusive = Inconclusive(Limit.UNSUPPORTED, fault.at.site, fault.message)
        else:
            faults.append(fault)
    # A thread that waits for one which a fault has stopped is not reported as hanging.
    if state.outcome == Outcome.STUCK and not scheduler.stopped_threads and not diverged:
        faults += why_stuck(execution)

    sites, path = execution.sites, state.path[0]
    reached = sites["reached"].nonzero()[0]
    choices = np.frombuffer(
        ctypes.string_at(path.recorded, min(path.length, path.room) * CHOICE.itemsize), CHOICE
    )
    return Run(
        schedule=replace(execution.schedule, path=choices),
        faults=tuple(faults),
        notes=tuple(notes),
        inconclusive=inconclusive,
        reached=dict(zip(reached.tolist(), _SCOPES[sites["widest"][reached]], strict=True)),
        outputs=tuple(map(execution.copy_or_original, execution.output_indices)),
        printed="".join(execution.printed),
        blocks_at_once=max(1, scheduler.blocks_at_once),
        steps=scheduler.steps,
        stale_loads=state.stale_accesses,
        conflicts=tuple(_conflict(record) for record in records if record.reason in CONFLICTS),
        diverged=diverged,
        log=_log(execution) if state.log[0].entries else None,
        unset_sites=frozenset(sites["read_unset"].nonzero()[0].tolist()),
        defined=tuple(map(execution.defined, execution.output_indices)),
    )


def _host_awaits_value(execution: Execution) -> bool:
    """Whether a host thread has stopped at an atomic that cannot read the value that was recorded."""
    grids = ((execution.grid(task), commands) for task, commands in execution.commands.items())
    return any(
        grid.admitted and grid.next_command < len(commands) and commands[grid.next_command].awaits_result
        for grid, commands in grids
    )


def fault_records(execution: Execution, after: Any = None) -> Iterator[Any]:
    """Give the engine's records of faults, oldest first. With `after`, give only those that follow it."""
    address = after.next if after else execution.world.first_fault
    while address:
        record = tables.Fault.ctype().from_address(address)
        yield record
        address = record.next


def _conflict(record: Any) -> Conflict:
    return Conflict(
        (record.other_site, record.site),
        (record.other_thread, record.thread),
        record.other_writes,
        record.writes,
        record.detail,
        record.count,
        record.event,
        record.distance,
        record.reason == Reason.AFTER_SIGNAL,
    )


def decode_conflict(layout: Layout, conflict: Conflict, reason: Reason) -> Race:
    first, second = (
        Step(layout.sites[site], layout.thread(thread))
        for site, thread in zip(conflict.pair, conflict.threads, strict=True)
    )
    place = layout.place(conflict.address, second.thread)
    assert place
    writes = conflict.first_writes, conflict.second_writes
    return Race(first, second, *writes, place, conflict.cases, conflict.event, reason)


def decode_fault(layout: Layout, record: Any) -> Fault:
    if record.reason in CONFLICTS:
        return decode_conflict(layout, _conflict(record), Reason(record.reason))
    sites, name = layout.sites, layout.thread
    reason, convention = Reason(min(record.reason, Reason.CONVENTION)), Convention(record.convention)
    at = Step(sites[record.site], name(record.thread))
    other = None if record.other_site == NOBODY else Step(sites[record.other_site], name(record.other_thread))
    if reason in (Reason.UNAWAITED, Reason.CONVENTION) and not other:
        return Unawaited(at, layout.place(record.detail, at.thread), record.count, reason, convention)
    if reason is Reason.REGISTER:
        return RegisterFault(at, other, record.detail, record.count)
    if reason in MBARRIER_REASONS:
        return MbarrierFault(
            at, reason, layout.place(record.detail, at.thread), other, record.count, convention
        )
    if reason in (Reason.RACE, Reason.SAME_VALUE, Reason.CONVENTION):
        place = layout.place(record.detail, at.thread)
        assert other and place
        first_writes, writes = (
            (record.other_writes, record.writes) if reason is not Reason.SAME_VALUE else (True, True)
        )
        are_equal = bool(first_writes and not record.differs and not other.site.instruction.agent)
        return Race(
            other,
            at,
            first_writes,
            writes,
            place,
            record.count,
            record.event,
            reason,
            are_equal,
            Cause(record.cause),
            convention,
        )
    if reason in LANE_REASONS:
        lane = at.thread.lane if record.other_thread == NOBODY else name(record.other_thread).lane
        return LaneFault(at, reason, record.detail % (1 << layout.rules.lanes), lane, other, record.count)
    if reason in BARRIER_REASONS:
        absent = name(record.other_thread) if reason is Reason.SKIPPED_BARRIER else None
        return BarrierFault(at, reason, other, record.count, convention, absent)
    if reason is Reason.FAILED:
        return Failure(at, message(at.site.instruction, record.detail), record.count, record.event)
    return BadAccess(at, reason, record.detail, layout.place(record.detail, at.thread), record.count)


def _merged(faults: list[Fault]) -> list[Fault]:
    """A race between two sites is one fault, whichever of them came first."""
    merged: dict[object, Fault] = {}
    for index, fault in enumerate(faults):
        if not isinstance(fault, Race):
            merged[index] = fault
            continue
        key = (
            fault.reason,
            fault.reason is Reason.CONVENTION and fault.convention,
            frozenset([fault.first.site.index, fault.second.site.index]),
        )
        earlier = merged.get(key)
        if isinstance(earlier, Race):
            widest = max(earlier, fault, key=lambda race: race.distance)
            fault = replace(
                widest, count=earlier.count + fault.count, are_equal=earlier.are_equal and fault.are_equal
            )
        merged[key] = fault
    return list(merged.values())


def _limit_hit(execution: Execution) -> Inconclusive | None:
    outcome, scheduler = execution.world.outcome, execution.scheduler
    if outcome not in (Outcome.OUT_OF_STEPS, Outcome.OUT_OF_MEMORY):
        return None
    site = execution.layout.sites[execution.site_of(execution.current)] if scheduler.current else None
    if outcome == Outcome.OUT_OF_MEMORY:
        return Inconclusive(Limit.MEMORY, site, "the checker's records outgrew the most that it can keep")
    steps = scheduler.steps - scheduler.ended_at
    expected = execution.long_loops.expected_steps if execution.long_loops else 0
    why = f"a loop would take about {round(expected, 2 - len(str(expected))):,}"
    why = why if expected > 2 * steps else "the state never repeated"
    options = "`--max-steps`, `max_steps=` or `--gpusync-max-steps`"
    return Inconclusive(
        Limit.STEPS, site, f"no thread ended in {steps:,} steps, and {why}; allow more with {options}"
    )


def _log(execution: Execution) -> Log:
    log = execution.world.log[0]
    records = np.frombuffer(ctypes.string_at(log.entries, log.length * EVENT.itemsize), EVENT)
    return Log(records, log.truncated, execution.layout)
