"""Tell whether a fault comes from the size of a wave, by checking the same source on 32 lanes.

A rewrite must also give the results of that run, since it could clear the fault and yet compute something
else.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpusync.checker.engine.state.codes import SiteKind
from gpusync.checker.fixes.recompiling import varied
from gpusync.checker.fixes.spelling.language import Spelling
from gpusync.checker.fixes.waves.assumptions import Assumption, assumptions
from gpusync.checker.patches import in_order
from gpusync.checker.run import Exploration, Subject
from gpusync.checker.run.results import Run
from gpusync.checker.run.world.rules import rules_for
from gpusync.ir.source import HIP, CompileError
from gpusync.loading.edited.files import CannotRecompileError, Variation

NARROW_TARGET = "gfx1100"


class Width:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    @functools.cached_property
    def assumptions(self) -> tuple[Assumption, ...]:
        return tuple(assumptions(self._subject.program)) if self._subject.rules.lanes > 32 else ()

    @functools.cached_property
    def narrow(self) -> Subject | None:
        """The subject on 32 lanes, if it may depend on their number and its source compiles for them."""
        subject = self._subject
        if subject.rules.lanes == 32 or not all(task.vary for task in subject.kernels):
            return None
        uses_lanes = (site.kind is SiteKind.LANE_MASK and site.span.dialect == HIP for site in subject.sites)
        if not (self.assumptions or any(uses_lanes)):
            return None
        try:
            narrow = varied(subject, Variation(arch=NARROW_TARGET))
        except (CompileError, CannotRecompileError):
            return None
        return replace(narrow, keeps_footprints=True, rules=rules_for(NARROW_TARGET, subject.rules.is_strict))


def for_any_wave(found: Sequence[Assumption]) -> Spelling | None:
    """Give the rewrite for waves of any size, but only if it covers every assumption.

    Less could hide the fault.
    """
    if not found or not all(each.changes for each in found):
        return None
    advice = ", ".join(dict.fromkeys(each.advice for each in found))
    changes = in_order(change for each in found for change in each.changes)
    return Spelling(f"write it for waves of any size: {advice}", changes)


def first_run(exploration: Exploration) -> Run | None:
    return next((run for run in exploration.runs if run.schedule.number == 1), None)


def has_same_results(subject: Subject, narrow: Run, after: Exploration) -> bool:
    """Whether the runs on 32 and 64 lanes access the same bytes, and give the same outputs.

    They must also change something, since inputs of zeros would hide a difference. Both must be the engine's
    runs, since a sweep's footprints have more of the reads.
    """
    wide, inputs = first_run(after), (each.contents for each in subject.allocations)
    if wide is None or all(map(np.array_equal, narrow.outputs, inputs)):
        return False
    are_alike = (np.array_equal(own, wide.footprints[index]) for index, own in narrow.footprints.items())
    same_bytes = narrow.footprints.keys() == wide.footprints.keys() and all(are_alike)
    return same_bytes and all(map(np.array_equal, narrow.outputs, wide.outputs))
