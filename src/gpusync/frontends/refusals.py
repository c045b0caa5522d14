"""The ways in which compiled code is refused, and the words for whatever is not modelled."""

from __future__ import annotations

from collections.abc import Collection

from gpusync.ir.attributes import FailureKind
from gpusync.ir.numbers import Code, Num
from gpusync.ir.program import Program

NOT_MODELLED = " is not modelled"


class Malformed(Exception):
    """The text is not valid. A caller that knows the line turns this into a `CompileError`."""


class Unsupported(Exception):
    """Valid code that is not modelled. It stops a launch only if a thread reaches it."""


class OutOfBounds(Exception):
    """An access that is outside its variable whenever it runs."""


class Checkpoint:
    """The place at which one statement's code starts, so that a refusal can take that code back."""

    __slots__ = ("_blocks", "_code", "block", "written")

    def __init__(self, code: Code) -> None:
        self._code, self._blocks = code, len(code.function.blocks)
        self.block, self.written = code.block, len(code.block.instructions)

    def replace_with_failure(
        self, error: Unsupported | OutOfBounds, unmodelled: set[str], where: str = ""
    ) -> None:
        """Make the statement fail when a thread reaches it. What is not modelled is added to `unmodelled`."""
        code = self._code
        del code.function.blocks[self._blocks :], self.block.instructions[self.written :]
        code.block = self.block
        if isinstance(error, OutOfBounds):
            code.fail(FailureKind.BOUNDS, str(error))
        else:
            unmodelled.add(str(error))
            code.fail(FailureKind.UNSUPPORTED, f"{error}{where}{NOT_MODELLED}")


def refuse_if(condition: Num, what: str) -> None:
    """Stop the launch if `condition` holds at run time, and say that `what` is not modelled."""
    with condition.code.when(condition.value):
        condition.code.fail(FailureKind.UNSUPPORTED, f"{what}{NOT_MODELLED}")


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
