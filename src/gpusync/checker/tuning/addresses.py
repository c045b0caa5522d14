"""Tell from a kernel's code which addresses move with the block's index, whatever the data."""

from __future__ import annotations

from collections import Counter

from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Function, Register
from gpusync.ir.types import Pointer

_LINEAR = {Op.MOVE, Op.CONVERT, Op.BITCAST, Op.OFFSET, Op.ADD, Op.SUB, Op.MUL, Op.SHL}
"""The operations that keep two blocks' indices apart. A remainder or a quotient would not."""


def following_block(kernel: Function) -> set[Register]:
    """The registers that depend on the block's index, and otherwise only on what is equal in all blocks.

    That is constants, sizes, a thread's index in its block, and where the arrays start.
    """
    alike = {parameter for parameter in kernel.parameters if isinstance(parameter.type, Pointer)}
    following: set[Register] = set()
    assignments = Counter(result for each in kernel.instructions() for result in each.results)
    alike -= assignments.keys()
    for instruction in kernel.instructions():
        inputs = {operand for operand in instruction.operands if isinstance(operand, Register)} - alike
        # The data may choose among a register's several assignments.
        results = {result for result in instruction.results if assignments[result] == 1}
        if instruction.op is Op.BLOCK_ID or (inputs and inputs <= following and instruction.op in _LINEAR):
            following |= results
        elif not inputs and instruction.op.effect is Effect.PURE:
            alike |= results
    return following
