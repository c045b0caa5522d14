"""Look for the hangs that a HIP or OpenCL kernel has only once clang has optimised it.

The code is checked as it was written, but the optimised code is what runs. The optimiser treats each lane as
a thread of its own, so it may move an unlock out of its loop, to where the lanes that spin hold it back.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from gpusync.checker.faults import describe_stop
from gpusync.checker.report.findings import Finding
from gpusync.checker.run import Exploration, Subject
from gpusync.checker.run.results import SURVIVED, Fault, Hang
from gpusync.ir.lockstep import rounds_with
from gpusync.ir.ops import ATOMIC_READS, ATOMIC_WRITES
from gpusync.ir.program import Program
from gpusync.ir.source import CompileError
from gpusync.loading.edited.files import OPTIMISED, CannotRecompileError

if TYPE_CHECKING:
    from gpusync.checker.fixes.search import Diagnosis, Explore, Ignore

_NOTE = (
    "the code as written ends, but the optimised code (-O3) can hang: clang may move a lane's last round out "
    "of its loop, or make two `if`s the arms of one"
)
_UNCHECKED = "the optimised code, in which a wave might hang, could not be checked: {}"


@functools.lru_cache(maxsize=64)
def may_wait_within_wave(program: Program) -> bool:
    """Whether a loop uses what an atomic or volatile access reads, and another such access writes."""
    used = {operand for step in program.instructions() for operand in step.operands}
    reads = {
        step
        for step in program.instructions()
        if step.op in ATOMIC_READS and not used.isdisjoint(step.results)
    }
    writes = {step.span for step in program.instructions() if step.op in ATOMIC_WRITES}
    # A compare-and-swap that only retries waits for nobody.
    polls = {read for read in reads if len(writes) > (read.span in writes)}
    return bool(polls and rounds_with(program, polls.__contains__))


def _adds_poll(diagnosis: Diagnosis) -> bool:
    from gpusync.checker.fixes.edits import Action

    return any(edit.action is Action.ATOMIC for edit in diagnosis.edits)


class Optimising:
    """The check of the optimised build, with the same interface as `Unfolding`.

    The build includes the fixes for the other faults, since they may remove a hang or expose one.
    """

    def __init__(
        self,
        first: Subject,
        checked: Exploration,
        diagnoses: list[Diagnosis],
        explore: Explore,
        ignores: Ignore,
    ) -> None:
        self.notes: list[str] = []
        self.exploration = Exploration([], None)
        self.limit = ""
        self.shown: list[Diagnosis] = []
        """Each hang of the optimised build, with no fix."""
        faults = [fault for run in checked.runs for fault in run.faults]
        if checked.inconclusive or any(fault.kind not in SURVIVED for fault in faults):
            return
        adds_poll = any(map(_adds_poll, diagnoses))
        kernels = (task for task in first.kernels if task.vary and task.geometry.threads > 1)
        chosen = {task.program for task in kernels if adds_poll or may_wait_within_wave(task.program)}
        if not chosen:
            return
        from gpusync.checker.fixes.recompiling import recompiled, varied
        from gpusync.checker.fixes.verification import changes_of, mend_lock

        changes = changes_of(diagnoses)
        try:
            subject = varied(first, OPTIMISED, chosen)
            subject = recompiled(subject, changes) if changes else subject
        except (CompileError, CannotRecompileError) as error:
            self.limit = _UNCHECKED.format(str(error).splitlines()[0].rstrip(":"))
            return
        self._look_for_hangs(subject, explore, ignores, is_faulty=bool(faults))
        for hang in [each for each in self.shown if not ignores(each.fault)][:1]:
            mend_lock(hang, first, changes, explore, ignores)

    def _look_for_hangs(self, subject: Subject, explore: Explore, ignores: Ignore, is_faulty: bool) -> None:
        from gpusync.checker.fixes.search import Diagnosis

        def is_wanted(fault: Fault) -> bool:
            """In a kernel with a race, a hang between waves may only be a result of that race."""
            return isinstance(fault, Hang) and (fault.is_within_wave or not is_faulty)

        exploration = explore(subject, None, lambda fault: not is_wanted(fault) or ignores(fault))
        seen = [(fault, run) for run in exploration.runs for fault in run.faults]
        # The threads that another fault has stopped may be what the others wait for.
        stops = (fault for fault, _ in seen if fault.kind not in (*SURVIVED, Hang.kind))
        if stop := exploration.inconclusive or next(stops, None):
            self.limit = _UNCHECKED.format(describe_stop(stop))
        else:
            self.exploration = exploration
            self.shown = [Diagnosis(fault, subject, run) for fault, run in seen if is_wanted(fault)]

    def noted(self, finding: Finding, fault: Fault) -> Finding:
        if not any(fault is each.fault for each in self.shown):
            return finding
        return replace(finding, message=f"once optimised, {finding.message}", notes=(_NOTE, *finding.notes))

    def merged(
        self,
        first: list[Diagnosis],
        diagnose: Callable[[Subject, Exploration, Ignore], list[Diagnosis]],
        ignores: Ignore,
    ) -> list[Diagnosis]:
        return first + [each for each in self.shown if not ignores(each.fault)][:1]
