"""Check one subject: explore it, diagnose what fails, and write the report.

What diagnoses and words a fault is imported only once there is one, so that a clean check starts sooner.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpusync.checker.engine.state.codes import Reason, SiteKind
from gpusync.checker.faults import describe_stop, identity, steps_of
from gpusync.checker.optimising import Optimising
from gpusync.checker.outputs import with_arrays
from gpusync.checker.report.conventions import CONVENTIONS
from gpusync.checker.report.report import Explored, Reliance, Report
from gpusync.checker.report.styled import count
from gpusync.checker.run import Exploration, Subject, explore
from gpusync.checker.run.exploration import INTRICATE
from gpusync.checker.run.results import SURVIVED, Fault, Race, Unawaited
from gpusync.checker.run.schedules import Schedule
from gpusync.checker.run.side_by_side import SideBySide
from gpusync.checker.run.sites import Site
from gpusync.checker.run.subject import PlacedLaunch, prepare_together
from gpusync.checker.run.world.arguments import Copies
from gpusync.checker.run.world.rules import rules_for
from gpusync.checker.run.world.tasks import KernelTask
from gpusync.checker.settings import Settings
from gpusync.checker.source import Location, written_at
from gpusync.checker.sweep.choice import swept
from gpusync.checker.unfolding import Unfolding
from gpusync.checker.waivers import FaultWaivers
from gpusync.runtime.device import LaunchError
from gpusync.runtime.errands import is_awaited
from gpusync.runtime.garbage import fewer_collections
from gpusync.runtime.launch.launch import Plan

if TYPE_CHECKING:
    from gpusync.checker.fixes.search import Diagnosis, Ignore
    from gpusync.checker.report.findings import Finding
    from gpusync.checker.report.wording import Wording

_NOTES = {
    Reason.SAME_VALUE: "lanes of a {warp} store the same value at {at}, which is harmless",
    Reason.ABSENT_SOURCE: "a shuffle at {at} reads a lane that takes no part, but the value changes nothing",
}


class SubjectInspection:
    """One launch under the checker, or several tasks together, wherever their memory came from."""

    def __init__(self, subject: Subject, settings: Settings) -> None:
        self.name = " and ".join(
            list(dict.fromkeys(task.name for task in subject.kernels or subject.tasks))[:2]
        )
        self.subject = subject
        self.settings = settings
        self.known: set[Hashable] = set()
        """The identities of the faults that have been reported already, which the check ignores."""
        self.most_schedules = INTRICATE.schedules
        """The limit when the settings give no number. A caller may lower it for a kernel that it has checked.
        """
        self.waiver = FaultWaivers(self.subject).reason

    @functools.cached_property
    def wording(self) -> Wording:
        from gpusync.checker.report.wording import Wording

        return Wording(self.subject)

    def is_waived(self, fault: Fault) -> bool:
        return bool(self.waiver(fault))

    def ignores(self, fault: Fault) -> bool:
        return identity(fault) in self.known or self.is_waived(fault)

    def explore(
        self,
        subject: Subject,
        first: Schedule | None = None,
        ignore: Ignore | None = None,
        *,
        seed: int | None = None,
        doing: str = "checking",
        begun: SideBySide | None = None,
        may_sweep: bool = True,
    ) -> Exploration:
        tell = self.settings.progress

        def progress(number: int, schedules: int, done: float, blocks: int) -> None:
            assert tell is not None
            if is_awaited():
                share = (number - 1 + done / blocks) / schedules
                tell(f"{doing} {self.name}, run {number} of {schedules}", share)

        seed = self.settings.seed if seed is None else seed
        if begun and begun.early:
            if begun.early.is_swept:
                return Exploration([begun.early], None)
        elif may_sweep and self.settings.schedules is None:
            if run := swept(subject, seed, functools.partial(progress, 1, 1) if tell else None):
                return Exploration([run], None)
        return explore(
            subject,
            seed=seed,
            first=first,
            count=self.settings.schedules,
            ignore=ignore or self.ignores,
            progress=progress if tell else None,
            most=self.most_schedules,
            begun=begun,
        )

    @functools.cached_property
    def exploration(self) -> Exploration:
        return self.explore(self.subject)

    @functools.cached_property
    def second_build(self) -> Unfolding | Optimising:
        """nvcc's code is checked optimised, and clang's as written.

        The other form may have faults of its own.
        """
        if any(task.vary for task in self.subject.kernels):
            return Optimising(self.subject, self.exploration, self._diagnoses, self.explore, self.ignores)
        return Unfolding(self.subject, self.exploration, self.explore, self.ignores)

    @functools.cached_property
    def _diagnoses(self) -> list[Diagnosis]:
        return self._diagnose(self.subject, self.exploration, self.ignores)

    def _diagnose(self, subject: Subject, exploration: Exploration, ignore: Ignore) -> list[Diagnosis]:
        if not exploration.failing:
            return []
        from gpusync.checker.fixes.verification import diagnose

        retry = functools.partial(self.explore, doing="trying a fix for")
        with fewer_collections():
            return diagnose(subject, exploration, retry, ignore)

    @functools.cached_property
    def report(self) -> Report:
        second = self.second_build
        diagnoses = second.merged(self._diagnoses, self._diagnose, self.ignores)
        waived: dict[Hashable, Diagnosis] = {}
        for run in self.exploration.runs:
            for fault in filter(self.is_waived, run.faults):
                from gpusync.checker.fixes.search import Diagnosis

                waived.setdefault(identity(fault), Diagnosis(fault, self.subject, run))
        for diagnosis in second.shown:
            if self.is_waived(diagnosis.fault):
                waived.setdefault(identity(diagnosis.fault), diagnosis)
        return Report(
            [second.noted(self.wording.finding(diagnosis), diagnosis.fault) for diagnosis in diagnoses],
            [self.wording.finding(diagnosis, self.waiver(diagnosis.fault)) for diagnosis in waived.values()],
            self._explored(),
            self._outputs(),
        )

    def findings_so_far(self) -> list[Finding]:
        """For a check that was interrupted: the fault whose fix it was looking for, if it had met one."""
        if "exploration" not in vars(self) or not (run := self.exploration.failing):
            return []
        from gpusync.checker.fixes.search import Diagnosis

        faults = [fault for fault in run.faults if not self.ignores(fault)]
        return [self.wording.finding(Diagnosis(fault, self.subject, run)) for fault in faults[:1]]

    def _unreached(self, task: KernelTask) -> list[Site]:
        """Give a site for each barrier, fence or atomic in the user's code that no run reached."""
        ran = {written_at(self.subject.sites[index].span) for index in self.exploration.reached}
        kernel = self.subject.layout.placed[self.subject.tasks.index(task)].code.kernel
        sites = (site for site in (kernel.sites if kernel else ()) if synchronizes(site))
        idle = {written_at(site.span): site for site in sites if not site.span.user.library}
        return [site for at, site in idle.items() if at not in ran]

    def _explored(self) -> list[Explored]:
        """An entry for each kernel and size. The first also has what concerns all the tasks together."""
        exploration, subject = self.exploration, self.subject
        limit = self.second_build.limit
        if stop := exploration.inconclusive:
            limit = describe_stop(stop)
        finished = not (exploration.failing or self.second_build.exploration.failing or limit)
        one_was_enough = len(exploration.runs) == 1 < self.most_schedules and self.settings.schedules is None
        one_was_enough |= exploration.runs[0].is_swept
        forgot_stores = exploration.runs[0].has_excused_stores
        distinct = {(task.name, task.geometry): task for task in subject.kernels}
        return [
            Explored(
                task.name,
                self.settings.target,
                task.geometry.grid,
                task.geometry.block,
                runs=len(exploration.runs),
                stale_runs=sum(run.schedule.is_stale for run in exploration.runs),
                seed=self.settings.seed,
                exhaustive=finished and not forgot_stores and (subject.is_simple or one_was_enough),
                blocks_needed=self._blocks_needed(task) if finished else 1,
                unreached=tuple(Location.of(site.span) for site in self._unreached(task) if finished),
                limit="" if number else limit,
                notes=() if number else tuple(dict.fromkeys(self._notes())),
                strict=subject.rules.is_strict,
                conventions=() if number else self._conventions(),
            )
            for number, task in enumerate(distinct.values())
        ]

    def _blocks_needed(self, task: KernelTask) -> int:
        """How many blocks must be resident together.

        A cluster's blocks always are, so they are not reported.
        """
        at_once = self.exploration.blocks_at_once if len(self.subject.kernels) == 1 else 1
        return at_once if at_once > math.prod(task.geometry.cluster) else 1

    def _conventions(self) -> tuple[Reliance, ...]:
        notes = (
            note
            for note in self.exploration.notes[::-1]
            if isinstance(note, Race | Unawaited) and note.convention
        )
        places = {note.convention: Location.of(steps_of(note)[0].site.span, "", "link") for note in notes}
        return tuple(
            Reliance(CONVENTIONS[each].name, CONVENTIONS[each].allows, places[each])
            for each in sorted(places)
        )

    def _notes(self) -> Iterator[str]:
        yield from self.second_build.notes
        warp = "wave" if self.subject.rules.lockstep else "warp"
        faults = [fault for run in self.exploration.runs for fault in run.faults]
        # A store that also races with another warp's must not be called harmless.
        at_fault = {step.site.span for fault in faults for step in steps_of(fault)}
        for note in self.exploration.notes:
            span = steps_of(note)[0].site.span
            is_left_out = span.library if note.reason is Reason.ABSENT_SOURCE else span in at_fault
            if note.reason in _NOTES and not is_left_out:
                yield _NOTES[note.reason].format(at=Location.of(span), warp=warp)
        if diverged := sum(run.diverged for run in self.exploration.runs):
            yield f"{count(diverged, 'run')} stopped early, where the host might have acted otherwise"
        if any(fault.kind not in SURVIVED and self.is_waived(fault) for fault in faults):
            yield "a waived fault stopped some threads, so what they would have done next is unchecked"

    def _outputs(self) -> tuple[Any, ...]:
        return ()


def own_target(plans: Iterable[Plan]) -> str | None:
    """The AMD chip that the code was compiled for, if any. It is checked for that chip, not the default."""
    return next(filter(None, (plan.call.variant.own_target for plan in plans)), None)


def _target_for(plans: Sequence[Plan], asked: str) -> str:
    """Choose the target, and refuse code that was compiled for another AMD chip."""
    target = asked if "lockstep" in rules_for(asked).traits.features else own_target(plans) or asked
    for plan in plans:
        if (own := plan.call.variant.own_target) and own != target:
            name = plan.launch.kernel.name
            raise LaunchError(
                f"{name} was compiled for {own}; to check it for {target}, load it with arch={target!r}"
            )
    return target


class JointInspection(SubjectInspection):
    """Launches from Python that run at the same time, with their arguments."""

    def __init__(
        self, launches: Sequence[PlacedLaunch], settings: Settings, earlier: Iterable[Copies] = ()
    ) -> None:
        """Memory that is in any of the `earlier` copies starts as it did there, and not as it is now."""
        launches = [each._replace(plan=each.plan.for_target(settings.target)) for each in launches]
        settings = replace(settings, target=_target_for([each.plan for each in launches], settings.target))
        subject = prepare_together(
            launches, settings.target, settings.resident, settings.is_strict, settings.max_steps
        )
        assert subject.copies
        self.copies, self.plans = subject.copies, [launch.plan for launch in launches]
        for copies in earlier:
            self.copies.rewind(copies)
        super().__init__(subject, settings)

    def _outputs(self) -> tuple[Any, ...]:
        arrays = iter(self.subject.arrays(self.exploration.runs[0]))
        outputs = []
        for plan in self.plans:
            named = {bound.name: next(arrays) for bound in plan.call.arrays}
            outputs.append(tuple(with_arrays(name, value, named) for name, value in plan.call.values.items()))
        return tuple(outputs)


class Inspection(JointInspection):
    """One launch from Python."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        super().__init__([PlacedLaunch(plan)], settings)
        (self.plan,) = self.plans

    def _outputs(self) -> tuple[Any, ...]:
        return tuple(super()._outputs()[0])


def synchronizes(site: Site) -> bool:
    return SiteKind.ATOMIC_LOAD <= site.kind <= SiteKind.LANE_OPERATION
