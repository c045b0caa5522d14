"""Tell a bad address from a valid pointer in an argument's data, whose target the checker did not copy."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpusync.checker.engine.state.codes import Limit, Reason
from gpusync.checker.run.results import BadAccess, Inconclusive, Run
from gpusync.checker.run.world.arguments import Copies

REACH = 1 << 32
"""How far past a stored pointer an access may be, and still count as made through it."""
LOWEST_POINTER = 1 << 20
_MESSAGE = (
    "the kernel follows a pointer that is stored in `{}`, and only the arguments' own memory is copied; "
    "check its test with `pytest --gpusync-check`, or its program with `gpusync run`"
)


def without_stored_pointers(run: Run, copies: Copies) -> Run:
    """Make the run inconclusive at the first access through such a pointer.

    The thread stopped there, so later faults may only be consequences of that, and are dropped.
    """
    for index, fault in enumerate(run.faults):
        if not isinstance(fault, BadAccess) or fault.reason is not Reason.OUT_OF_RANGE or fault.place:
            continue
        if table := _table_with(fault.address, copies):
            refusal = Inconclusive(Limit.UNSUPPORTED, fault.at.site, _MESSAGE.format(table))
            return replace(run, faults=run.faults[:index], inconclusive=refusal)
    return run


def _table_with(address: int, copies: Copies) -> str:
    for allocation in (each for each in copies.allocations if each.labels[0].element_size in (1, 8)):
        words = np.frombuffer(allocation.contents.data, np.uint64, len(allocation.contents) // 8)
        if ((words > max(address - REACH, LOWEST_POINTER)) & (words <= address)).any():
            return allocation.labels[0].name
    return ""
