"""Decide whether a run's suspect shuffles are faults, by running again with junk as their results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpusync.checker.engine.state.codes import Junk, Outcome, Reason
from gpusync.checker.run.passes.decoding import decode_run
from gpusync.checker.run.passes.options import Options
from gpusync.checker.run.results import LaneFault, Run, UnsetUse
from gpusync.checker.run.subject import Subject
from gpusync.checker.run.suspects.values import Pass
from gpusync.checker.run.world.tasks import KernelTask, Task
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant

LOWER_HALF = (1 << 32) - 1
UPPER_HALF = LOWER_HALF << 32
_GROUP_SIZES: dict[Op, Callable[[int], int]] = {
    Op.DIV: abs,
    Op.REM: abs,
    Op.AND: lambda mask: mask + 1,
    Op.SHR: lambda bits: 1 << bits % 64,
}
"""For each operation, the size of the groups that it divides threads into, given its constant operand."""


def judge_shuffles(subject: Subject, execute: Pass, options: Options, run: Run) -> Run:
    """Turn the notes on shuffles into faults where junk changes the run. `options` reproduce the run."""

    def matters(shuffles: list[LaneFault], lanes: int = 0) -> bool:
        # Junk in the place of real values may keep a loop going for very long.
        most_steps = 2 * run.steps if lanes else options.most_steps
        for kind in (Junk.HIGH, Junk.LOW, Junk.RANDOM):
            junk = {shuffle.at.site.index: kind for shuffle in shuffles}
            again = execute(replace(options, junk=junk, junked_lanes=lanes, most_steps=most_steps))
            if again.world.outcome == Outcome.RUNNING or _differ(run, decode_run(again)):
                return True
        return False

    absent, halved = (
        [note for note in run.notes if isinstance(note, LaneFault) and note.reason is reason]
        for reason in (Reason.ABSENT_SOURCE, Reason.HALF_WAVE)
    )
    guilty: list[LaneFault] = []
    if absent and matters(absent):
        guilty = [shuffle for shuffle in absent if len(absent) == 1 or matters([shuffle])] or absent
    elif run.ok and run.schedule.number == 1:
        # A reduction written for 32 lanes loses half of a wave's data. It shows when junk in the lower half
        # changes the outputs, and junk in the upper half does not.
        suspects = (each for each in halved if not _has_warps_of_32(subject.tasks[each.at.thread.task]))
        guilty = [
            each for each in suspects if not matters([each], UPPER_HALF) and matters([each], LOWER_HALF)
        ]
    notes = tuple(note for note in run.notes if note not in guilty and note not in halved)
    return replace(run, faults=(*guilty, *run.faults), notes=notes)


def _has_warps_of_32(task: Task) -> bool:
    """Whether a kernel groups its threads by 32 and never by 64, and so drops the same data on any GPU."""
    assert isinstance(task, KernelTask)
    sizes = {task.geometry.block[0]} & {32}
    for each in task.program.instructions():
        if each.op in _GROUP_SIZES and not each.span.library:
            by = each.operands[1]
            if isinstance(by, Constant) and isinstance(by.value, int):
                sizes.add(_GROUP_SIZES[each.op](by.value))
    return 32 in sizes and 64 not in sizes


def _differ(one: Run, other: Run) -> bool:
    def verdict(run: Run) -> object:
        kinds = [fault.kind for fault in run.faults if not isinstance(fault, UnsetUse)]
        return sorted(kinds), run.inconclusive is None, run.printed

    return verdict(one) != verdict(other) or not all(map(np.array_equal, one.outputs, other.outputs))
