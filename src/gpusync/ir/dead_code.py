"""Drop the pure instructions whose results nothing needs."""

from __future__ import annotations

from collections import defaultdict

from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Function, Instruction, Register


def remove_dead_code(function: Function) -> None:
    """Change `function` in place. Even an unused load stays, since the checker must see every access.

    The exception is a load with a `symbol`, which only stands for the value of an unset variable.
    """
    definitions: dict[Register, list[Instruction]] = defaultdict(list)
    pending = []
    for instruction in function.instructions():
        if instruction.op.effect is Effect.PURE or (instruction.op is Op.LOAD and instruction.symbol):
            definitions[instruction.results[0]].append(instruction)
        else:
            pending.append(instruction)
    needed = set()
    while pending:
        instruction = pending.pop()
        needed.add(instruction)
        for operand in instruction.operands:
            if isinstance(operand, Register):
                pending += definitions.pop(operand, ())
    for block in function.blocks:
        block.instructions = [instruction for instruction in block.instructions if instruction in needed]
