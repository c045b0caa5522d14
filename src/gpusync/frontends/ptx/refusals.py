"""Word the failures that stand for whatever is not modelled, so that each names all that its kernel has."""

from __future__ import annotations

from collections.abc import Collection

from gpusync.ir.attributes import FailureKind
from gpusync.ir.program import Program

NOT_MODELLED = " is not modelled"


def name_all_in_each(program: Program, unmodelled: Collection[str]) -> None:
    """A run stops at its first refusal, so a user would otherwise learn of one instruction a run."""
    if len(unmodelled) < 2:
        return
    *others, last = sorted(unmodelled)
    listed = f"{', '.join(others)} and {last} are not modelled, and a thread reached "
    for each in program.instructions():
        if each.attribute is FailureKind.UNSUPPORTED and each.text[-1].endswith(NOT_MODELLED):
            each.text = (listed + each.text[0].removesuffix(NOT_MODELLED),)
