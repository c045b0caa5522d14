"""Recognise the branches whose arms only compute, as those inside `tanhf` and `logf` do.

Such a branch is a select in another form. It does not use its condition, but passes it on to its results.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpusync.ir.flow import CallGraph, Liveness, predecessors
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Block, Function, Instruction, Program, Register

_CONTROL = (Op.JUMP, Op.BRANCH, Op.CALL, Op.RETURN)


class Selection(NamedTuple):
    branch: Instruction
    results: list[Register]
    """The registers that an arm may assign, and that are read after the arms have joined."""
    exits: list[Instruction]
    """The jumps and branches that may go to where the arms join."""


@functools.lru_cache(maxsize=64)
def selections(program: Program) -> list[Selection]:
    acting = CallGraph(program).reaching(_acts)

    def only_computes(block: Block) -> bool:
        return not any(
            _acts(each) or each.op is Op.RETURN or each.callee in acting for each in block.instructions
        )

    return [each for function in program.functions for each in _selections_in(function, only_computes)]


def _selections_in(function: Function, only_computes: Callable[[Block], bool]) -> Iterator[Selection]:
    before, liveness = predecessors(function), None
    for start in function.blocks:
        if start.instructions[-1].op is Op.BRANCH and (found := _arms(start, before, only_computes)):
            arms, join = found
            assigned = {result for arm in arms for each in arm.instructions for result in each.results}
            if not assigned:
                continue  # With nothing to select, it is a branch like any other.
            liveness = liveness or Liveness(function)
            results = [each for each in liveness.before(join) if each in assigned]
            exits = [block.instructions[-1] for block in (start, *arms) if join in block.successors]
            if results:  # An empty `if` selects nothing, and stays a use.
                yield Selection(start.instructions[-1], results, exits)


def _arms(
    start: Block, before: dict[Block, list[Block]], only_computes: Callable[[Block], bool]
) -> tuple[list[Block], Block] | None:
    """Give a branch's arms and the block where they join, or None if they do more than compute.

    A block counts as an arm only after all its predecessors, which rules out loops.
    """
    taken, ahead = {start: None}, dict.fromkeys(start.successors)
    while len(ahead) > 1:
        ready = (each for each in ahead if each not in taken and all(map(taken.__contains__, before[each])))
        if not (block := next(filter(only_computes, ready), None)):
            return None
        taken[block] = ahead.pop(block)
        ahead |= dict.fromkeys(block.successors)
    return list(taken)[1:], next(iter(ahead))


def _acts(instruction: Instruction) -> bool:
    return instruction.op.effect is not Effect.PURE and instruction.op not in _CONTROL
