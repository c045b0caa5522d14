"""Judge a run's suspect shuffles, by making it again with junk in place of what they give."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpusync.checker.engine.state.codes import Junk, Outcome, Reason
from gpusync.checker.run.decoding import decode_run
from gpusync.checker.run.options import Options
from gpusync.checker.run.results import LaneFault, Run, UnsetUse
from gpusync.checker.run.values import Pass

LOWER_HALF = (1 << 32) - 1
UPPER_HALF = LOWER_HALF << 32


def judge_shuffles(execute: Pass, options: Options, run: Run) -> Run:
    """Make faults of those notes on shuffles that matter. `options` are those that make the run again."""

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
        # A reduction for 32 lanes has lost half its wave's data if only the lower half's results count.
        lost = (each for each in halved if not matters([each], UPPER_HALF) and matters([each], LOWER_HALF))
        guilty = list(lost)
    notes = tuple(note for note in run.notes if note not in guilty and note not in halved)
    return replace(run, faults=(*guilty, *run.faults), notes=notes)


def _differ(one: Run, other: Run) -> bool:
    def verdict(run: Run) -> object:
        kinds = [fault.kind for fault in run.faults if not isinstance(fault, UnsetUse)]
        return sorted(kinds), run.inconclusive is None, run.printed

    return verdict(one) != verdict(other) or not all(map(np.array_equal, one.outputs, other.outputs))
