"""The ways in which compiled code is refused, and the words for whatever is not modelled."""

from __future__ import annotations

from collections.abc import Collection

from gpusync.ir.attributes import FailureKind
from gpusync.ir.program import Program

NOT_MODELLED = " is not modelled"


class Malformed(Exception):
    """The text is not valid. A caller that knows the line turns this into a `CompileError`."""


class Unsupported(Exception):
    """Valid code that is not modelled. It stops a launch only if a thread reaches it."""


class OutOfBounds(Exception):
    """An access that is outside its variable whenever it runs."""


def name_all_in_each(program: Program, unmodelled: Collection[str]) -> None:
    """Make each "is not modelled" failure in the program list all of `unmodelled`.

    A run stops at its first failure, so a user would otherwise learn of only one instruction in each run.
    """
    if len(unmodelled) < 2:
        return
    *others, last = sorted(unmodelled)
    listed = f"{', '.join(others)} and {last} are not modelled, and a thread reached "
    for each in program.instructions():
        if each.attribute is FailureKind.UNSUPPORTED and each.text[-1].endswith(NOT_MODELLED):
            each.text = (listed + each.text[0].removesuffix(NOT_MODELLED),)
