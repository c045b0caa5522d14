"""Check a program's launches: singly if they overlap nothing, and otherwise by episodes (see live.py)."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from gpusync.checker.checks import Checks, StopAt, Verdict
from gpusync.checker.engine.state.codes import Outcome
from gpusync.checker.faults import identity, steps_of
from gpusync.checker.inspection import SubjectInspection
from gpusync.checker.report.findings import Finding
from gpusync.checker.report.report import Report
from gpusync.checker.run import Exploration, Subject
from gpusync.checker.run.results import SURVIVED, BadAccess, Failure, Fault, Hang, Race, Run
from gpusync.checker.run.runs import run
from gpusync.checker.run.sites import depends_on_schedule
from gpusync.checker.settings import Settings
from gpusync.checker.waivers import FaultWaivers
from gpusync.ir.attributes import FailureKind
from gpusync.ir.exchanges import with_lockstep_exchanges
from gpusync.ir.types import Scope, Space
from gpusync.programs.device.execution.effort import Depth, Effort, Plan
from gpusync.programs.device.execution.footprints import of_run
from gpusync.programs.device.execution.forecast import Forecast
from gpusync.programs.device.execution.live import Episode, LiveWorld
from gpusync.programs.device.execution.unchecked import FastKernel, KernelFailed
from gpusync.programs.device.memory import Block, Memory
from gpusync.programs.device.report.wording import HostWording
from gpusync.programs.device.subjects import Tasks, named_blocks, pieces, read_arguments, write_back
from gpusync.programs.device.work import Computed, Footprint, Launch, Work
from gpusync.programs.errors import NotModelled

if TYPE_CHECKING:
    from gpusync.programs.device.report.findings import ProgramWording

Excuse = Callable[[Subject, Fault], bool]


class KernelFailure(Enum):
    """Why a kernel failed. Bad accesses and races do not count, since a GPU seldom notices them."""

    ASSERT = auto()
    TRAP = auto()
    STOPPED = auto()
    """The work could not be checked or finished, and the program was told so."""


def failure_among(faults: list[Fault] | tuple[Fault, ...]) -> KernelFailure | None:
    kinds = [fault.at.site.instruction.attribute for fault in faults if isinstance(fault, Failure)]
    return next((_FAILURES[kind] for kind in kinds if kind in _FAILURES), None)


_FAILURES: dict[object, KernelFailure] = {
    FailureKind.ASSERT: KernelFailure.ASSERT,
    FailureKind.TRAP: KernelFailure.TRAP,
    FailureKind.MASK: KernelFailure.TRAP,
}


class Effect(NamedTuple):
    printed: str = ""
    failure: KernelFailure | None = None
    footprint: Footprint | None = None


class _Inspection(SubjectInspection):
    excuse: Excuse | None = None
    make_wording: Callable[[Subject], ProgramWording]

    @functools.cached_property
    def wording(self) -> ProgramWording:
        return self.make_wording(self.subject)

    def ignores(self, fault: Fault) -> bool:
        return super().ignores(fault) or (self.excuse is not None and self.excuse(self.subject, fault))


class Launches:
    def __init__(
        self, memory: Memory, wording: HostWording, tasks: Tasks, settings: Settings, effort: Effort
    ) -> None:
        self._memory, self._wording, self._tasks, self._settings = memory, wording, tasks, settings
        self.effort = effort
        self.forecast = Forecast(memory, self._subject, effort, settings)
        self._checks = Checks(StopAt.NO_END)
        self._unexplained: dict[Hashable, Finding] = {}
        """The faults of live runs that no replay showed, which are reported with only a hint."""
        self._diagnosed: dict[Hashable, list[Finding]] = {}
        """For each known fault, the findings of the check that first showed it."""
        self._met: dict[Hashable, None] = {}
        """The known faults that have shown since the last report."""
        self._fast = functools.cache(FastKernel)
        self._number = 0
        self._notes: tuple[str, ...] = ()
        self._limit = ""

    def take_reports(self) -> list[Report]:
        """The reports on the launches since the last call. A fault that recurs is diagnosed only once."""
        left = [finding for key, finding in self._unexplained.items() if key not in self._checks.known]
        waived = [each for each in left if each.waiver]
        reports = [
            dataclasses.replace(self._checks.report, launches=[]),
            Report([finding for key in self._met for finding in self._diagnosed[key]], [], []),
            Report([each for each in left if not each.waiver], waived, [], notes=self._notes),
            Report.unfinished(self._limit),
        ]
        self._limit = ""
        self._checks.reports, self._met, self._unexplained, self._notes = [], {}, {}, ()
        return reports

    def tell(self, doing: str, done: float) -> None:
        if self._settings.progress:
            self._settings.progress(doing and f"{doing} (launch {self._number:,})", done)

    def run_alone(self, work: Work, may_be_helped: bool, is_ahead: bool = False) -> Effect | None:
        """Check a launch that is ordered with all other work, and let it take effect.

        Returns None, with no effect, if the launch must run in the live world instead. That is so if it waits
        for memory to change and `may_be_helped` by the host. A launch that `is_ahead` may yet race with later
        work, so its effect includes its footprint; a library's kernel would leave none, so it also gives
        None.
        """
        launch = work.action
        assert isinstance(launch, Launch)
        if is_ahead and launch.kernel.is_library:
            return None
        self._number += 1
        plan = self.effort.plan(launch, None if is_ahead else self._blocks(launch, self._memory))
        if plan.depth in (Depth.FULL, Depth.FEW):
            return self._check(work, launch, plan, may_be_helped, is_ahead)
        self.forecast.drop()
        self.tell(f"running {launch.kernel.name}", 0)
        # What an unchecked launch writes is not seen, so all that it may reach counts as set.
        is_known = plan.depth is Depth.REPEAT or launch.kernel.is_library
        for block in self._blocks(launch, self._memory) if is_known else self._memory.live.values():
            block.defined = None
        try:
            fast = self._fast(launch.program, len(launch.parameters), self._memory)
            printed = fast.run(launch.geometry, launch.parameters)
        except KernelFailed:
            # The launch has had part of its effect, but the checker will most likely meet the fault too.
            effect = self._check(work, launch, Plan(Depth.FEW, 1), may_be_helped=False)
            if not self.effort.history(launch).has_failed:
                raise
            return effect
        self.effort.record(launch, plan.depth)
        return Effect(printed)

    def _blocks(self, launch: Launch, memory: Memory) -> list[Block]:
        """The blocks that the launch is known to need."""
        if self.effort.follows_pointers(launch):
            return list(filter(None, map(memory.near, memory.live)))
        return named_blocks(launch, memory)

    def _subject(self, work: Work, launch: Launch, memory: Memory, is_ahead: bool = False) -> Subject:
        arguments = read_arguments(launch, memory)
        allocations = (
            piece
            for block in self._blocks(launch, memory)
            for piece in pieces(
                block,
                arguments.labels.get(block) or [self._wording.label(block)],
                block in arguments.writable,
            )
        )
        if is_ahead:  # The checker records reads only of memory that may be written.
            allocations = (dataclasses.replace(each, may_be_written=True) for each in allocations)
        rules, resident = self._settings.rules, self._settings.resident
        return Subject(
            (self._tasks.of(work, {}),),
            tuple(allocations),
            rules,
            resident,
            step_limit=self._settings.max_steps,
            keeps_footprints=is_ahead,
        )

    def _check(
        self, work: Work, launch: Launch, plan: Plan, may_be_helped: bool, is_ahead: bool = False
    ) -> Effect | None:
        blocks = self._blocks(launch, self._memory)
        subject = self._subject(work, launch, self._memory, is_ahead)
        inspection = self._explored(work, launch, subject, plan)
        runs = inspection.exploration.runs
        strays = (fault.address for run in runs for fault in run.faults if isinstance(fault, BadAccess))
        if any(block and block not in blocks for block in map(self._memory.stored_at, strays)):
            self.effort.history(launch).follows_pointers = True
            return self._check(work, launch, plan, may_be_helped, is_ahead)
        first = runs[0]
        if first.has_dropped_unset and [block for block in blocks if block.keep_definedness()]:
            return self._check(work, launch, plan, may_be_helped, is_ahead)
        if may_be_helped and _polls_global_memory(runs[-1]):
            return None
        verdict = self._record(inspection, {0: launch}, [plan])
        self.effort.charge(launch, first.steps, bool(first.faults))
        if verdict.stops:
            unfinished = f"the program was stopped, since {launch.kernel.name} did not finish"
            raise NotModelled(unfinished if first.inconclusive else STOPPED_BY_HANG)
        first = _as_waves_run(subject, first)
        footprint = of_run(launch.kernel.name, subject.allocations, first, not subject.is_simple)
        self.forecast.confirm(subject, first)
        write_back(subject.allocations, first)
        return Effect(first.printed, failure_among(first.faults), footprint)

    def _explored(self, work: Work, launch: Launch, subject: Subject, plan: Plan) -> _Inspection:
        try:
            with contextlib.closing(self.forecast.runs_for(work, subject)) as begun:
                inspection = self._inspection(begun.subject, {0: launch}, [plan])
                inspection.exploration = inspection.explore(begun.subject, begun=begun)
                return inspection
        except MemoryError:
            if not self.forecast.holds_memory:
                raise
        self.forecast.close()
        return self._inspection(subject, {0: launch}, [plan])

    def _inspection(self, subject: Subject, launches: Mapping[int, Launch], plans: list[Plan]) -> _Inspection:
        """An inspection with as many schedules as the most demanding of the `plans` allows."""
        inspection = _Inspection(subject, dataclasses.replace(self._settings, progress=self.tell))
        if all(plan.schedules for plan in plans):
            most = max((plan.schedules or 1 for plan in plans), default=1)
            has_faults = any(self.effort.history(each).has_faults for each in launches.values())
            if has_faults or not subject.is_simple:
                asked, inspection.most_schedules = self._settings.schedules, most
                inspection.settings = dataclasses.replace(
                    inspection.settings, schedules=asked and min(asked, most)
                )
        inspection.make_wording = functools.partial(self._program_wording, launches)
        inspection.known = self._checks.known_for(subject)
        return inspection

    def _program_wording(self, launches: Mapping[int, Launch], subject: Subject) -> ProgramWording:
        from gpusync.programs.device.report.findings import (
            ProgramWording,  # A clean program need not wait for it.
        )

        return ProgramWording(subject, self._wording, launches)

    def _record(self, inspection: _Inspection, launches: Mapping[int, Launch], plans: list[Plan]) -> Verdict:
        verdict, report, subject = self._checks.judge(inspection), inspection.report, inspection.subject
        faults = [fault for run in inspection.exploration.runs for fault in run.faults]
        for fault in (*faults, *(each.fault for each in inspection.second_build.shown)):
            if inspection.excuse and inspection.excuse(subject, fault):
                continue
            if (key := identity(fault)) in self._checks.known and not inspection.is_waived(fault):
                if key not in inspection.known:
                    self._diagnosed[key] = report.findings
                self._met[key] = None
            for launch in filter(None, (launches.get(step.thread.task) for step in steps_of(fault))):
                history = self.effort.history(launch)
                history.has_faults, history.has_failed = (
                    True,
                    history.has_failed or fault.kind not in SURVIVED,
                )
        explored = {(each.kernel, each.grid, each.block): each for each in report.launches}
        is_simple = subject.is_simple or inspection.exploration.runs[0].is_swept
        for launch, (depth, _) in zip(launches.values(), plans, strict=True):
            own = explored[launch.kernel.name, launch.geometry.grid, launch.geometry.block]
            if depth is Depth.UNCHOSEN:
                self.effort.record(launch, depth)
            else:
                self.effort.record(launch, Depth.FULL if is_simple else depth, own)
        return verdict

    def check_episode(self, live: LiveWorld, is_last: bool, new: list[Fault], is_unseen: bool) -> None:
        """Replay an episode if that could show more than the live run did, and report on both.

        `new` has the faults and notes that the live run first met in this episode.
        """
        episode, run = live.episode(is_last), live.run()
        self._number += len(episode.launches)
        plans = [self.effort.plan(launch, None) for launch in episode.launches.values()]
        excuse = functools.partial(self._is_excused, live, is_unseen and live.may_signal_host)
        has_stopped = live.outcome is not Outcome.FINISHED
        findings: list[Finding] = []
        fresh = set(map(identity, new))
        if episode.launches:
            inspection = self._inspection(episode.subject, episode.launches, plans)
            inspection.excuse = functools.partial(excuse, episode.first)
            reached = [live.layout.sites[index] for index in run.reached]
            has_choice = episode.subject.is_clustered or any(map(depends_on_schedule, reached))
            wants_more = has_choice and 1 not in (inspection.settings.schedules, inspection.most_schedules)
            if live.outcome is Outcome.WAITING or not (new or has_stopped or wants_more or run.unset_sites):
                inspection.exploration = _as_explored(episode, live, run)
            elif not (new or has_stopped) and _lacks_host_writes(inspection, episode, live):
                inspection.exploration, self._notes = _as_explored(episode, live, run), (_UNSEEN_WRITES,)
            self._record(inspection, episode.launches, plans)
            if run.unset_sites and not has_stopped and (first := inspection.exploration.runs[0]).unset_sites:
                live.follow_unset(first, is_last)
            findings = [*inspection.report.findings, *inspection.report.waived]
            fresh -= {identity(fault) for each in inspection.exploration.runs for fault in each.unused}

        faults = [
            fault
            for fault in run.faults
            if identity(fault) in fresh or (has_stopped and isinstance(fault, Hang))
        ]
        # If the replays have findings, the live run's faults within the episode are those or follow from
        # them.
        unexplained = [
            fault
            for fault in faults
            if not findings or any(step.thread.task < episode.first for step in steps_of(fault))
        ]
        if unexplained:
            self._word_unexplained(live, run, unexplained, functools.partial(excuse, 0))

    def report_unreplayed(self, live: LiveWorld, new: list[Fault], is_unseen: bool) -> None:
        run, fresh = live.run(), set(map(identity, new))
        faults = [fault for fault in run.faults if identity(fault) in fresh]
        excuse = functools.partial(self._is_excused, live, is_unseen and live.may_signal_host, 0)
        self._word_unexplained(live, run, faults, excuse)

    def _word_unexplained(self, live: LiveWorld, run: Run, faults: list[Fault], excuse: Excuse) -> None:
        from gpusync.checker.fixes.search import Diagnosis

        subject = live.whole()
        launches = {
            index: work.action for index, work in enumerate(live.works) if isinstance(work.action, Launch)
        }
        wording, waivers = self._program_wording(launches, subject), FaultWaivers(subject)
        worded: set[frozenset[int]] = set()
        for fault in faults:
            tasks = frozenset(step.thread.task for step in steps_of(fault))
            if tasks not in worded and not excuse(subject, fault):
                finding = wording.finding(Diagnosis(fault, subject, run), waivers.reason(fault))
                if identity(fault) not in self._unexplained or not finding.waiver:
                    self._unexplained[identity(fault)] = finding
                worded |= set() if finding.waiver else {tasks}

    def _is_excused(
        self, live: LiveWorld, may_signal: bool, first: int, subject: Subject, fault: Fault
    ) -> bool:
        """Whether to leave out a race: its kernel was not chosen, or what we cannot see may order it."""
        if not isinstance(fault, Race):
            return False
        steps = steps_of(fault)
        actions = [live.works[first + step.thread.task].action for step in steps]
        # Races within a library's kernel are not the user's, but races between two kernels are.
        launches = (action for action in actions if isinstance(action, Launch))
        if not all(
            self.effort.is_chosen(launch)
            or (launch.kernel.is_library and fault.is_between_tasks and not self.effort.is_paused)
            for launch in launches
        ):
            return True
        # A footprint does not say which accesses were atomic, or came before a release.
        names = [action.name for action in actions if isinstance(action, Computed) and action.has_atomics]
        if names and any(step.site.is_strong or live.may_signal(first + step.thread.task) for step in steps):
            self._limit = (
                f"{names[0]} has atomics and shares memory with later work in another stream, which cannot "
                "be judged once an operator has followed the kernel; launch both before the next operator"
            )
            return True
        # A page fault does not say whether the host's access was atomic.
        is_guess = any(step.site.instruction in live.page_faults for step in steps)
        return (may_signal and fault.is_between_tasks) or (
            is_guess and any(step.site.is_strong for step in steps)
        )


STOPPED_BY_HANG = "the program was stopped, since it waits for a kernel that hangs"


def _as_waves_run(subject: Subject, first: Run) -> Run:
    """The run that the program continues with. After a race within a wave, that is a run in lockstep.

    On a GPU, lanes that race within a wave mostly get the values that they expect.
    """
    races = (fault for fault in first.faults if isinstance(fault, Race))
    if not subject.rules.lockstep or not any(race.distance is Scope.WARP for race in races):
        return first
    (task,) = subject.kernels
    task = dataclasses.replace(task, program=with_lockstep_exchanges(task.program))
    second = run(dataclasses.replace(subject, tasks=(task,)), first.schedule)
    return (
        second if not second.inconclusive and all(each.kind in SURVIVED for each in second.faults) else first
    )


def _polls_global_memory(run: Run) -> bool:
    hangs = (fault for fault in run.faults if isinstance(fault, Hang) and not fault.residency)
    return any(each.place and each.place.space is Space.GLOBAL for hang in hangs for each in hang.waiting)


_UNSEEN_WRITES = (
    "mapped memory changed unseen, as when a library function writes it, so some work that overlaps had only "
    "one schedule"
)


def _lacks_host_writes(inspection: _Inspection, episode: Episode, live: LiveWorld) -> bool:
    """Whether a replay of a faultless live run fails on data that the program never had.

    That happens because the host's recorded steps lack what library code wrote, such as `snprintf`.
    """
    first = inspection.exploration.runs[0]
    is_unedited = inspection.subject is episode.subject
    return is_unedited and inspection.exploration.failing is first and live.host_memory_differs(first)


def _as_explored(episode: Episode, live: LiveWorld, run: Run) -> Exploration:
    """The live run, as the episode's only run."""
    ran = {live.layout.sites[index].instruction: scope for index, scope in run.reached.items()}
    reached = {site.index: ran[site.instruction] for site in episode.subject.sites if site.instruction in ran}
    only = dataclasses.replace(run, faults=(), notes=(), reached=reached, outputs=())
    return Exploration([only], None)
