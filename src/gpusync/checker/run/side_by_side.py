"""Make a subject's runs on several cores, with the same results as if they were made one after another."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpusync.checker.run.passes.driver import SLICE, Progress
from gpusync.checker.run.results import Run
from gpusync.checker.run.runs import FirstPass, first_pass, judged
from gpusync.checker.run.schedules import SET_UP_STEPS, Allowance, Schedule
from gpusync.checker.run.subject import Subject
from gpusync.runtime import errands
from gpusync.runtime.lookahead import Lookahead

FOLLOWED = Allowance(32, 1 << 19)
"""The budget for following unset bytes again, at a site whose values an earlier schedule did not use."""
WORTH_A_CORE = 1 << 15
"""The fewest steps for which a run gets a core. Shorter runs are mostly Python, which holds the GIL."""


def is_worth_a_core(steps: int) -> bool:
    return steps >= WORTH_A_CORE


class _Made(NamedTuple):
    first: FirstPass
    settled: frozenset[int]
    """The sites that were settled when the first pass was judged."""
    run: Run


class SideBySide:
    """The runs of one exploration. Those that have been begun go on until `close`."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.meanwhile: Callable[[Run], bool] | None = None
        """Work for a core that is idle during a later run.

        It takes the first run, and says if it did anything.
        """
        self.during_first: Progress | None = None
        """Called between the slices of a long first run, unless that run was made early."""
        self._first: Run | None = None
        self.early: Run | None = None
        """The first run, if it was made before the exploration."""
        self._ahead = Lookahead(self._make)
        self._settled: frozenset[int] = frozenset()
        """The sites whose unset bytes have been followed often enough."""
        self._count = self._most_steps = 0
        self._awaited: Schedule | None = None
        self._tell: Progress | None = None

    def run(
        self, schedule: Schedule, later: Callable[[float], Iterable[Schedule]], progress: Progress | None
    ) -> Run:
        """Give the next run. The `later` schedules are begun meanwhile, once runs prove to be long.

        `later` is given how many steps the first run is heading for, or infinity if that is not known.
        """

        def during_first(done: float, blocks: int) -> None:
            if not self._most_steps:
                self.begin(later(SLICE * blocks / done if done else math.inf))
            if progress:
                progress(done, blocks)
            if self.during_first:
                self.during_first(done, blocks)

        if early := self.early:
            self.early = None
            return early
        is_untried = not self._count and not self._most_steps
        self._awaited, self._tell = schedule, during_first if is_untried else progress
        then = later(math.inf) if is_worth_a_core(self._most_steps) else ()

        def use_spare_time() -> bool:
            if not (self.meanwhile and self._first):
                return False
            self._tell = None
            found_work = self.meanwhile(self._first)
            self._tell = progress
            return found_work

        made = self._ahead.take(schedule, then, use_spare_time)
        result = made.run
        if not result.unset_sites.isdisjoint(self._settled - made.settled):
            result = judged(self.subject, made.first, progress, self._settled)
        if self._count >= min(FOLLOWED.schedules, FOLLOWED.steps // (result.steps + SET_UP_STEPS)):
            self._settled |= result.unset_sites
        self._count, self._most_steps = self._count + 1, max(self._most_steps, result.steps)
        if not self._first:
            self._first = result
            self._ahead.resume()
        return result

    def begin(self, schedules: Iterable[Schedule]) -> None:
        """Start these schedules on idle cores. The caller knows that runs are long."""
        self._most_steps = max(self._most_steps, WORTH_A_CORE, 1)
        self._ahead.expect(schedules)

    def put_back(self, first: Run, later: Iterable[Schedule]) -> None:
        """Have `run` give the first run once more, and work on the `later` schedules until then."""
        self.early = first
        self._ahead.expect(later if is_worth_a_core(first.steps) else ())

    def close(self) -> None:
        self._ahead.close()
        self.meanwhile = self.during_first = self._tell = None

    def _make(self, schedule: Schedule) -> _Made:
        progress = functools.partial(self._progress, schedule)
        first = first_pass(self.subject, schedule, progress)
        if first.has_suspects and not self._first and schedule is not self._awaited:
            # A fault in the first run usually ends the check, so wait for that run before judging this one,
            # which needs the GIL.
            errands.pause()
        settled = self._settled
        return _Made(first, settled, judged(self.subject, first, progress, settled))

    def _progress(self, schedule: Schedule, done: float, blocks: int) -> None:
        if schedule == self._awaited and self._tell:
            self._tell(done, blocks)
