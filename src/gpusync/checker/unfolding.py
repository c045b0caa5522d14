"""Look for faults on the shared variables and stores that nvcc has optimised away, in a build that has them.

The optimised build is what runs, so every other fault is looked for in that one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TYPE_CHECKING

from gpusync.checker.faults import describe_stop, steps_of
from gpusync.checker.report.findings import Finding
from gpusync.checker.run import Exploration, Subject
from gpusync.checker.run.results import SURVIVED, BadAccess, Fault, Race, UnsetUse
from gpusync.checker.run.world.tasks import KernelTask
from gpusync.ir.flow import callees, with_callees
from gpusync.ir.ops import Op
from gpusync.ir.origins import LOADED, pointer_origins
from gpusync.ir.program import Instruction
from gpusync.ir.types import Space
from gpusync.loading.edited.files import CannotRecompileError, Unfolded

if TYPE_CHECKING:
    from gpusync.checker.fixes.search import Diagnosis, Explore, Ignore

_NOTE = "nvcc's optimiser removes {}, so this fault of the source was found in a build without optimisation"
_NO_BUILD = "races on accesses that nvcc's optimiser removes were not looked for, since {}"

_STORE = "the store on line {}"


def _lines(fault: Fault) -> Hashable:
    """Equal for one fault in both builds, whose columns may differ."""
    return fault.kind, frozenset(step.site.span.user[:2] for step in steps_of(fault))


@functools.lru_cache(maxsize=64)
def _lost_stores(build: Unfolded) -> frozenset[tuple[str, int]]:
    """The lines of the stores to global memory that are on the build's `lines`, or are called from them."""
    if not build.lines:
        return frozenset()
    program, origins = build.program, pointer_origins(build.program)
    steps = [
        each for each in program.instructions() if any(at[:2] in build.lines for at in each.span.stack())
    ]
    steps = with_callees(steps, callees(program))
    own = {each for each in program.kernel.instructions() if not each.span.caller}

    def is_global(store: Instruction) -> bool:
        """In a helper, a pointer that was read from memory is mostly a reference to a local variable."""
        return any(origin != LOADED or store in own for origin in origins.get(store.operands[0], ()))

    stores = (each for each in steps if each.op is Op.STORE and not each.span.library)
    return frozenset(each.span[:2] for each in stores if is_global(each))


class Unfolding:
    """The check of the build without optimisation. It has no `subject` if the optimiser removed nothing."""

    def __init__(self, first: Subject, checked: Exploration, explore: Explore, ignores: Ignore) -> None:
        self.notes: list[str] = []
        self.subject: Subject | None = None
        self.exploration = Exploration([], None)
        self._first_faults = [fault for run in checked.runs for fault in run.faults]
        self._builds: dict[int, Unfolded] = {}
        shown = checked.failing.faults if checked.failing else ()
        if checked.inconclusive or any(fault.kind not in SURVIVED for fault in shown):
            return
        for index, task in enumerate(first.tasks):
            try:
                if isinstance(task, KernelTask) and task.unfold and (build := task.unfold()):
                    # A store that was merged with another has its races in the first build already.
                    stores = frozenset() if checked.failing else _lost_stores(build)
                    if build.lost or stores:
                        self._builds[index] = build._replace(lines=stores)
            except CannotRecompileError as error:
                self.notes.append(_NO_BUILD.format(error))
        if self._builds:
            self.subject = self._with_builds(first)
            self.exploration = explore(
                self.subject, None, lambda fault: not self.removed(fault) or ignores(fault)
            )

    def _with_builds(self, first: Subject) -> Subject:
        from gpusync.checker.fixes.recompiling import unedited_in_place_of, with_programs

        tasks, programs = list(first.tasks), {}
        for index, build in self._builds.items():
            task = tasks[index]
            assert isinstance(task, KernelTask)
            tasks[index] = replace(task, recompile=build.recompile)
            programs[task.program] = unedited_in_place_of(task.program, build.program)
        return with_programs(replace(first, tasks=tuple(tasks)), programs)

    def removed(self, fault: Fault) -> str:
        """The removed variable or store that a fault is on, in words, or an empty string."""
        place = fault.place if isinstance(fault, Race | BadAccess | UnsetUse) else None
        build = self._builds.get(steps_of(fault)[0].thread.task)
        if place and build and place.space is Space.SHARED and place.name in build.lost:
            return f"`{place.name}`"
        for site, thread in steps_of(fault) if isinstance(fault, Race) else ():
            if (build := self._builds.get(thread.task)) and site.may_write and site.span[:2] in build.lines:
                return _STORE.format(site.span.line)
        return ""

    @property
    def shown(self) -> list[Diagnosis]:
        """Each fault on a variable or a store that the optimiser removed, with no fix."""
        if not self.subject:
            return []
        from gpusync.checker.fixes.search import Diagnosis

        faults = ((fault, run) for run in self.exploration.runs for fault in run.faults)
        return [Diagnosis(fault, self.subject, run) for fault, run in faults if self.removed(fault)]

    def noted(self, finding: Finding, fault: Fault) -> Finding:
        name = self.removed(fault)
        return replace(finding, notes=(*finding.notes, _NOTE.format(name))) if name else finding

    @property
    def limit(self) -> str:
        """Why the removed variables and stores were not wholly checked, or an empty string."""
        if not self.subject or self.exploration.failing:
            return ""
        expected = {*SURVIVED, *(fault.kind for fault in self._first_faults)}
        faults = (fault for run in self.exploration.runs for fault in run.faults if not self.removed(fault))
        stop = self.exploration.inconclusive or next(
            (each for each in faults if each.kind not in expected), None
        )
        if not stop:
            return ""
        variables = {f"`{name}`" for build in self._builds.values() for name in build.lost}
        stores = {_STORE.format(line) for build in self._builds.values() for _, line in build.lines}
        lost = ", ".join(sorted(variables | stores))
        return f"nvcc's optimiser removes {lost}, and in the build without optimisation {describe_stop(stop)}"

    def merged(
        self,
        first: list[Diagnosis],
        diagnose: Callable[[Subject, Exploration, Ignore], list[Diagnosis]],
        ignores: Ignore,
    ) -> list[Diagnosis]:
        """A fault that both builds show is diagnosed in this one, so that a missing barrier counts once."""
        if not (self.subject and (run := self.exploration.failing)):
            return first
        known = {_lines(fault) for fault in self._first_faults if not ignores(fault)}

        def is_ignored(fault: Fault) -> bool:
            return ignores(fault) or not (self.removed(fault) or _lines(fault) in known)

        taken = known & set(map(_lines, run.faults))
        kept = [diagnosis for diagnosis in first if _lines(diagnosis.fault) not in taken]
        return kept + diagnose(self.subject, self.exploration, is_ignored)
