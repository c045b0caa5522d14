"""One run of one schedule, which is a pure function of the subject and the schedule."""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from gpusync.checker.engine.state.codes import Limit, Outcome
from gpusync.checker.run.passes.decoding import decode_run
from gpusync.checker.run.passes.driver import Execution, Progress
from gpusync.checker.run.passes.options import Options
from gpusync.checker.run.results import Hang, Inconclusive, Run
from gpusync.checker.run.schedules import Schedule
from gpusync.checker.run.subject import Subject
from gpusync.checker.run.suspects.junk import judge_shuffles
from gpusync.checker.run.suspects.pointer_tables import without_stored_pointers
from gpusync.checker.run.suspects.values import judge_values
from gpusync.checker.run.world.memory import Bytes
from gpusync.runtime.errands import stop_if_cancelled

EVERYTHING = None
"""As the `watch` of `replay`, this logs every plain access."""


class FirstPass(NamedTuple):
    """A run whose suspect loads, shuffles and hang have yet to be judged."""

    schedule: Schedule
    options: Options
    result: Run
    footprints: dict[int, tuple[Bytes, Bytes]]

    @property
    def has_suspects(self) -> bool:
        return bool(self.result.faults or self.result.notes or self.result.unset_sites)


def run(
    subject: Subject, schedule: Schedule, progress: Progress | None = None, settled: Collection[int] = ()
) -> Run:
    """Run one schedule, and judge its suspect values.

    A run goes on after a race. A thread that fails stops, and the others go on as far as they can. Only the
    first schedule keeps what the kernels print. `settled` are the sites whose unset bytes an earlier run has
    followed.
    """
    return judged(subject, first_pass(subject, schedule, progress), progress, settled)


def replay(
    subject: Subject, schedule: Schedule, watch: Collection[int] | None = (), max_events: int = 1_000_000
) -> Run:
    """The same run with a log, which also has the plain accesses to each `Place.address` in `watch`."""
    options = Options(log_room=max(1, max_events), watched=None if watch is None else tuple(watch))
    return judged(subject, first_pass(subject, schedule, None, options), None, None)


def execute(subject: Subject, schedule: Schedule, options: Options, progress: Progress | None) -> Execution:
    if (options.most_resident, options.step_limit) != (subject.most_resident, subject.step_limit):
        options = replace(options, most_resident=subject.most_resident, step_limit=subject.step_limit)

    def between_slices(done: float, blocks: int) -> None:
        stop_if_cancelled()
        if progress:
            progress(done, blocks)

    while True:
        stop_if_cancelled()
        execution = Execution(subject.layout, schedule, options)
        if execution.drive(between_slices) is not Outcome.RESTART:
            return execution


def first_pass(
    subject: Subject, schedule: Schedule, progress: Progress | None, options: Options | None = None
) -> FirstPass:
    options = options or Options(prints=schedule.number == 1)
    if not subject.layout.fits:
        blocks = sum(task.geometry.blocks for task in subject.kernels)
        limit = Inconclusive(Limit.MEMORY, None, f"{blocks:,} blocks are too many to check")
        contents = tuple(allocation.contents for allocation in subject.allocations)
        return FirstPass(schedule, options, Run(schedule, (), (), limit, {}, contents, "", 0, 0, 0), {})
    execution = execute(subject, schedule, options, progress)
    footprints = execution.footprints() if subject.keeps_footprints and options.prints else {}
    return FirstPass(schedule, options, decode_run(execution), footprints)


def judged(
    subject: Subject, first: FirstPass, progress: Progress | None, settled: Collection[int] | None
) -> Run:
    """Make the further passes that decide which of the first pass's suspects are faults."""
    schedule, options, result, footprints = first
    if not subject.layout.fits:
        return result
    one_pass = functools.partial(execute, subject, schedule, progress=progress)
    result, options = judge_values(subject, one_pass, options, result, settled)
    result = without_stored_pointers(result, subject.copies) if subject.copies else result
    result = replace(result, footprints=footprints) if footprints else result
    if not result.faults and not result.notes:
        return result
    quiet = replace(options, log_room=0)

    hang = result.faults[-1] if result.faults else None
    if isinstance(hang, Hang):
        if hang.unstarted:
            roomy = execute(subject, schedule, replace(quiet, all_resident=True), progress)
            hang = replace(hang, residency=roomy.world.outcome == Outcome.FINISHED)
        if subject.is_partial and hang.awaits_others:
            result = replace(result, faults=result.faults[:-1], diverged=True)
        else:
            result = replace(result, faults=(*result.faults[:-1], hang))

    return judge_shuffles(subject, one_pass, quiet, result)
