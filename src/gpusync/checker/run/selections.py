"""Recognise the branches whose arms only compute, as those inside `tanhf` and `logf` do.

Such a branch is a select in another form. It does not use its condition, but passes it on to its results.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gpusync.ir.attributes import CallKind
from gpusync.ir.flow import Liveness, predecessors
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Block, Function, Instruction, Register


class Selection(NamedTuple):
    branch: Instruction
    results: list[Register]
    """The registers that an arm may assign, and that are read after the arms have joined."""
    exits: list[Instruction]
    """The jumps and branches that may go to where the arms join."""


def selections(function: Function) -> Iterator[Selection]:
    before, liveness = predecessors(function), None
    for start in function.blocks:
        if start.instructions[-1].op is Op.BRANCH and (found := _arms(start, before)):
            arms, join = found
            liveness = liveness or Liveness(function)
            assigned = {result for arm in arms for each in arm.instructions for result in each.results}
            results = [each for each in liveness.before(join) if each in assigned]
            exits = [block.instructions[-1] for block in (start, *arms) if join in block.successors]
            yield Selection(start.instructions[-1], results, exits)


def _arms(start: Block, before: dict[Block, list[Block]]) -> tuple[list[Block], Block] | None:
    """The arms and their join. A block is taken only after all its predecessors, so no loop is."""
    taken, ahead = {start: None}, dict.fromkeys(start.successors)
    while len(ahead) > 1:
        ready = (each for each in ahead if each not in taken and all(map(taken.__contains__, before[each])))
        if not (block := next((each for each in ready if all(map(_computes, each.instructions))), None)):
            return None
        taken[block] = ahead.pop(block)
        ahead |= dict.fromkeys(block.successors)
    return list(taken)[1:], next(iter(ahead))


def _computes(instruction: Instruction) -> bool:
    is_pure = instruction.op.effect is Effect.PURE or instruction.attribute is CallKind.MIXING
    return is_pure or instruction.op in (Op.JUMP, Op.BRANCH)
