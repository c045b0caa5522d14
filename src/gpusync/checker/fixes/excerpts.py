"""Get the log of a run's events around a fault, at a size that does not grow with the launch.

A long log is thinned site by site, so that a busy loop cannot crowd out the one fence that matters.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusync.checker.engine.state.codes import EventKind, Outcome, Reason
from gpusync.checker.faults import steps_of
from gpusync.checker.run import Schedule, Subject, replay
from gpusync.checker.run.events import Log
from gpusync.checker.run.passes.decoding import EVENT, decode_conflict, decode_run
from gpusync.checker.run.passes.driver import Execution
from gpusync.checker.run.passes.options import Options
from gpusync.checker.run.results import Fault, Run
from gpusync.checker.run.world.layout import Layout
from gpusync.checker.run.world.threads import ThreadId
from gpusync.ir.types import Scope

WHOLE = 100_000
"""A log of up to so many events is kept whole."""
QUOTA = 4096
"""A longer log keeps so many of each site's events for each of three groups.

The groups are the threads at fault, the rest of their blocks, and all other threads.
"""
_SLICE_ROOM = 1 << 22
_MOST_EVENTS = 1 << 30

Records = NDArray[Any]


class Excerpt(NamedTuple):
    log: Log
    event: int
    """The index in `log` of the fault's event, or -1 if it has none."""


def excerpt(subject: Subject, schedule: Schedule, fault: Fault, watch: Collection[int]) -> Excerpt:
    """The log has the plain accesses to the addresses in `watch` too."""
    run = replay(subject, schedule, watch, WHOLE)
    assert run.log is not None
    if not run.log.truncated:
        return Excerpt(run.log, _event_of(subject, fault, run))
    event = _event_of(subject, fault, _stream(subject, schedule, watch, lambda records: None))
    thinning = _Thinning(subject.layout, [step.thread for step in steps_of(fault)], event)
    _stream(subject, schedule, watch, thinning.add)
    return thinning.excerpt()


def _event_of(subject: Subject, fault: Fault, run: Run) -> int:
    def place(each: Fault) -> object:
        """Identify a fault across runs. Sites are compared by index, since an edit makes new instructions."""
        return each.kind, [(step.site.index, step.thread) for step in steps_of(each)]

    found = (*run.faults, *(decode_conflict(subject.layout, each, Reason.UNFENCED) for each in run.conflicts))
    again = (other for other in found if place(other) == place(fault))
    return getattr(next(again, None), "event", -1)


def _stream(
    subject: Subject, schedule: Schedule, watch: Collection[int], take: Callable[[Records], None]
) -> Run:
    """Replay, and hand over the events of each slice of steps as it ends."""
    options = Options(log_room=_SLICE_ROOM, watched=tuple(watch))
    options = replace(options, most_resident=subject.most_resident, step_limit=subject.step_limit)
    execution = Execution(subject.layout, schedule, options)
    log = execution.world.log[0]
    buffer, taken, is_running = log.entries, 0, True
    while is_running and taken < _MOST_EVENTS:
        is_running = execution.advance() <= Outcome.PRINTED
        take(np.frombuffer(ctypes.string_at(buffer, (log.length - taken) * EVENT.itemsize), EVENT))
        # The engine goes on counting events, and writes the next at the start of the buffer again.
        taken = log.length
        log.entries, log.room = buffer - taken * EVENT.itemsize, taken + _SLICE_ROOM
    log.entries = 0
    return decode_run(execution)


class _Thinning:
    """Keeps the events that are nearest to the fault's, or else the last ones."""

    def __init__(self, layout: Layout, threads: list[ThreadId], event: int) -> None:
        self._layout, self._threads, self._event = layout, threads, event
        self._records: Records = np.empty(0, EVENT)
        self._indices = np.empty(0, np.int64)
        """The index in the whole log of each kept event."""
        self._groups = np.empty(0, np.int64)
        self._sources: list[NDArray[np.int32]] = []
        """For every event, the write that it builds on if it is an update, and otherwise -1."""

    def add(self, records: Records) -> None:
        first = sum(map(len, self._sources))
        self._sources.append(np.where(records["kind"] == EventKind.UPDATE, records["source"], -1))
        indices = np.concatenate([self._indices, first + np.arange(len(records))])
        groups = np.concatenate([self._groups, 3 * records["site"] + self._remoteness(records["thread"])])
        order = np.lexsort((abs(indices - self._event) if self._event >= 0 else -indices, groups))
        ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        kept = np.sort(order[ranks < QUOTA])
        self._records = np.concatenate([self._records, records])[kept]
        self._indices, self._groups = indices[kept], groups[kept]

    def _remoteness(self, numbers: NDArray[np.uint32]) -> NDArray[np.int64]:
        """0 for a thread at fault, 1 for another of its block, and 2 for any other."""

        def of(number: int) -> int:
            distance = min(map(self._layout.thread(number).distance, self._threads))
            return (distance > Scope.THREAD) + (distance > Scope.BLOCK)

        distinct, positions = np.unique(numbers, return_inverse=True)
        return np.array(list(map(of, distinct.tolist())), np.int64)[positions]

    def excerpt(self) -> Excerpt:
        """Give the thinned log.

        A read of a dropped update now reads the last kept write that it builds on.
        """
        # The extra element at the end makes -1 stand for itself.
        stand_in = np.concatenate([*self._sources, np.array([-1], np.int32)])
        stand_in[self._indices] = self._indices
        while not np.array_equal(stand_in, further := stand_in[stand_in]):
            stand_in = further

        def renumbered(indices: Any) -> Any:
            kept = stand_in[indices]
            return np.where(kept < 0, -1, np.searchsorted(self._indices, kept))

        for name in ("source", "newest"):
            self._records[name] = renumbered(self._records[name])
        return Excerpt(Log(self._records, False, self._layout), int(renumbered(self._event)))
