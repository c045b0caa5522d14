"""Run a subject with stronger orders, to see which of its strong accesses still conflict."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from gpusync.checker.run.passes.decoding import decode_run
from gpusync.checker.run.passes.options import Options
from gpusync.checker.run.results import Conflict
from gpusync.checker.run.runs import execute
from gpusync.checker.run.schedules import Schedule
from gpusync.checker.run.side_by_side import is_worth_a_core
from gpusync.checker.run.subject import Subject
from gpusync.runtime.lookahead import in_turn


class Probe:
    def __init__(self, subject: Subject, orders_waves: bool) -> None:
        self._subject, self._options = subject, Options(orders_waves=orders_waves)
        self._found: dict[Schedule, tuple[Conflict, ...]] = {}
        subject.layout  # noqa: B018  The runs on all cores are to share one layout.

    def conflicts(self, schedule: Schedule) -> tuple[Conflict, ...]:
        return self._found.setdefault(schedule, self._run(schedule))

    @contextlib.contextmanager
    def each(self, schedules: Sequence[Schedule], steps: int) -> Iterator[Iterator[tuple[Conflict, ...]]]:
        """Give the conflicts of each schedule in turn. `steps` is the expected length of one run."""
        ahead = len(schedules) if is_worth_a_core(steps) else 0
        with in_turn(self._run, schedules, lambda _: ahead) as results:
            yield (self._found.setdefault(schedule, conflicts) for schedule, conflicts in results)

    def _run(self, schedule: Schedule) -> tuple[Conflict, ...]:
        if schedule in self._found:
            return self._found[schedule]
        return decode_run(execute(self._subject, schedule, self._options, None)).conflicts
