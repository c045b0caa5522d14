"""Try schedules in turn, until one shows a fault or the budget is spent."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from gpusync.checker.engine.state.codes import Convention, Reason, SiteKind
from gpusync.checker.run.passes.driver import Progress
from gpusync.checker.run.results import Fault, Inconclusive, LaneFault, Note, Race, Run
from gpusync.checker.run.schedules import NO_PATH, SET_UP_STEPS, Allowance, Schedule, schedules
from gpusync.checker.run.side_by_side import SideBySide
from gpusync.checker.run.signals.judging import Signals
from gpusync.checker.run.sites import depends_on_schedule
from gpusync.checker.run.subject import Subject
from gpusync.checker.run.world.tasks import KernelTask
from gpusync.ir.types import Scope

STEP_BUDGET = 1 << 22
READS = {SiteKind.ATOMIC_LOAD, SiteKind.UPDATE, SiteKind.CAS}


FEWEST_SCHEDULES = 3
FIXED = Allowance(8, 1 << 26)
"""The schedules that are not random find the most faults, so they get the largest budget."""
USUAL = Allowance(32, STEP_BUDGET)
INTRICATE = Allowance(384, 1 << 18)
"""The budget for a protocol of several atomics. Its fault may be no race, and show in one run of eighty."""


@dataclass(frozen=True)
class Exploration:
    runs: list[Run]
    """Only the first schedule's run and the last run keep their outputs and their paths."""
    failing: Run | None
    """The last run, if it has a fault that was not ignored."""

    @property
    def inconclusive(self) -> Inconclusive | None:
        return self.runs[-1].inconclusive

    @property
    def ok(self) -> bool:
        return self.failing is None and self.inconclusive is None

    @property
    def reached(self) -> dict[int, Scope]:
        """The same as `Run.reached`, but over all the runs."""
        widest: dict[int, Scope] = {}
        for each in self.runs:
            widest.update({site: max(scope, widest.get(site, scope)) for site, scope in each.reached.items()})
        return widest

    @property
    def notes(self) -> list[Note]:
        """The first note at each site, and for each convention."""
        found: dict[object, Note] = {}
        for each in self.runs:
            for note in each.notes:
                site = (note.second if isinstance(note, Race) else note.at).site
                found.setdefault((site.index, isinstance(note, LaneFault) or note.convention), note)
        return list(found.values())

    @property
    def blocks_at_once(self) -> int:
        """How many blocks must be resident together, when blocks start in index order."""
        return next((each for each in self.runs if each.schedule.number == 1), self.runs[0]).blocks_at_once


def explore(
    subject: Subject,
    seed: int = 0,
    first: Schedule | None = None,
    count: int | None = None,
    ignore: Callable[[Fault], bool] | None = None,
    progress: Callable[[int, int, float, int], None] | None = None,
    most: int = INTRICATE.schedules,
    begun: SideBySide | None = None,
) -> Exploration:
    """Run the schedule `first`, if given, and then the seed's schedules.

    `count` fixes their number. Otherwise as many run as the kernel needs, up to `most`. `progress` is given
    the schedule's number, how many are planned, the blocks that have ended and the number of blocks. `begun`
    may hold runs that were started earlier.
    """
    runs: list[Run] = []
    signals = Signals(subject)
    planned = count or _planned(subject, most)
    likely = count or min(planned, FIXED.schedules)
    rest = (each for each in schedules(seed) if each != first)
    (order,) = itertools.tee(itertools.chain([first] if first else [], rest), 1)

    def later(steps: float) -> Iterator[Schedule]:
        affordable = min(planned, USUAL.steps / steps)
        return itertools.takewhile(
            lambda each: each.number <= max(likely, affordable), itertools.tee(order)[1]
        )

    with contextlib.closing(begun or SideBySide(subject)) as side_by_side:
        for schedule in order:
            if schedule.number > planned and schedule is not first:
                break
            if runs and runs[-1].schedule.number != 1:
                runs[-1] = _slimmed(runs[-1])
            # Only a long first run shows its progress, and few schedules follow a long one.
            expected = planned if runs or count else min(planned, FEWEST_SCHEDULES)
            tell = progress and functools.partial(progress, schedule.number, max(expected, schedule.number))
            result = side_by_side.run(schedule, later, tell)
            signals.add(result)
            runs.append(result := signals.with_races_for_unset(result))
            if any(not (ignore and ignore(fault)) for fault in result.faults):
                return Exploration(runs, result)
            if result.inconclusive:
                return Exploration(runs, None)
            if schedule.number == 1 and not count:
                planned = likely = min(_needed(subject, result), most)
    return _with_signals_judged(runs, signals, ignore, subject.rules.is_strict)


def _slimmed(run: Run) -> Run:
    schedule = replace(run.schedule, path=NO_PATH) if len(run.schedule.path) else run.schedule
    return replace(run, outputs=(), defined=(), schedule=schedule)


def begin(
    subject: Subject, seed: int, count: int | None, most: int, progress: Progress
) -> tuple[SideBySide, Run]:
    """Make the first run ahead of its exploration, and start the later runs on idle cores."""
    begun = SideBySide(subject)

    def later(last: int) -> Iterator[Schedule]:
        return itertools.islice(schedules(seed), 1, last)

    try:
        likely = count or min(_planned(subject, most), FIXED.schedules)
        first = begun.run(next(schedules(seed)), lambda _: later(likely), progress)
        begun.put_back(first, later(count or min(_needed(subject, first), most)) if first.ok else ())
    except BaseException:
        begun.close()
        raise
    return begun, first


def _planned(subject: Subject, most: int) -> int:
    """How many schedules are expected before the first has run."""
    return 1 if subject.is_simple else min(USUAL.schedules, most)


def _with_signals_judged(
    runs: list[Run], signals: Signals, ignore: Callable[[Fault], bool] | None, is_strict: bool
) -> Exploration:
    """Add each finding among volatile and relaxed accesses to the run that showed it."""
    failing: list[int] = []
    for race, shown_by in signals.judge():
        index = next(index for index, each in enumerate(runs) if each.schedule == shown_by.schedule)
        result = replace(runs[index], schedule=shown_by.schedule)
        if race.reason is Reason.DEPENDENT:
            race = replace(
                race,
                reason=Reason.UNFENCED if is_strict else Reason.CONVENTION,
                convention=Convention.DEPENDENT_READ,
            )
        if race.reason is Reason.CONVENTION:
            runs[index] = replace(result, notes=(*result.notes, race))
            continue
        runs[index] = replace(result, faults=(*result.faults, race))
        if not (ignore and ignore(race)):
            failing.append(index)
    return Exploration(runs[: failing[0] + 1], runs[failing[0]]) if failing else Exploration(runs, None)


def _has_chained_dependents(subject: Subject) -> bool:
    """Whether one dependent launch is the primary of another.

    The second's starting clock may then depend on which thread of a block signals first.
    """
    dependents = {
        index: task.primary
        for index, task in enumerate(subject.tasks)
        if isinstance(task, KernelTask) and task.primary is not None
    }
    return any(primary in dependents for primary in dependents.values())


def _needed(subject: Subject, first: Run) -> int:
    """Say how many schedules are needed. One is enough if it had no fault and no order could change it.

    The exception is a harmless race between several lanes' stores. The shadow keeps only the last lane's
    store, so that lane's next store appears to race with nothing. The reversed schedule finds that race.
    """
    had_choice = any(depends_on_schedule(subject.sites[index]) for index in first.reached)
    if not (first.faults or had_choice or subject.is_clustered or _has_chained_dependents(subject)):
        return 2 if first.has_excused_stores else 1
    strong = [site.kind for site in subject.sites if site.is_strong]
    is_intricate = len(strong) > 2 and not READS.isdisjoint(strong)
    cost = first.steps + SET_UP_STEPS
    allowances = (FIXED, USUAL, INTRICATE) if is_intricate else (FIXED, USUAL)
    return max(FEWEST_SCHEDULES, *(min(each.schedules, each.steps // cost) for each in allowances))
