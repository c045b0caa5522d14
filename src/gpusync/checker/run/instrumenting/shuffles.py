"""Split the shuffles that are too wide to carry a taint."""

from __future__ import annotations

from gpusync.ir import rewrite
from gpusync.ir.builder import Builder
from gpusync.ir.ops import Op
from gpusync.ir.program import Instruction, Program
from gpusync.ir.types import uint32, uint64


def with_narrow_shuffles(program: Program) -> Program:
    """A shuffle has room for a value's taint only if it moves 32 bits, so a wider one becomes two."""

    def is_wide(instruction: Instruction) -> bool:
        return instruction.op is Op.SHUFFLE and instruction.results[0].type.size == 8

    def split(builder: Builder, instruction: Instruction) -> None:
        if not is_wide(instruction):
            builder.append(instruction)
            return
        mask, word, lane = instruction.operands
        halves = (builder.convert(each, uint32) for each in (word, builder.binary(Op.SHR, word, 32)))
        moved = (builder.value(Op.SHUFFLE, uint32, mask, half, lane) for half in halves)
        low, high = (builder.convert(each, uint64) for each in moved)
        builder.move(instruction.results[0], builder.binary(Op.OR, low, builder.binary(Op.SHL, high, 32)))

    return (
        rewrite.rewrite(program, lambda *_: split) if any(map(is_wide, program.instructions())) else program
    )
