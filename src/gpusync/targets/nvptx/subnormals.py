"""Make an atomic float32 add exact, although `atom.add.f32` flushes subnormals in global memory."""

from __future__ import annotations

import functools
from dataclasses import replace

from gpusync.ir.attributes import AtomicOp, Comparison, MathFunction
from gpusync.ir.builder import Builder
from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Constant, Instruction, Program, Value
from gpusync.ir.rewrite import rewrite
from gpusync.ir.types import Pointer, Space, float32, uint32

NEVER_FLUSHED = 2.0**-100
"""With an addend at least this large, flushing changes nothing: a subnormal old value is lost in rounding,
and the sum is zero or normal.
"""


def keep_subnormals(program: Program) -> Program:
    if not any(map(_may_flush, program.instructions())):
        return program
    return rewrite(program, lambda _function, _builder: _rule)


def _may_flush(instruction: Instruction) -> bool:
    if instruction.op is not Op.ATOMIC_UPDATE or instruction.attribute is not AtomicOp.ADD:
        return False
    pointer, addend, *_ = instruction.operands
    return addend.type is float32 and pointer.type != Pointer(Space.SHARED)


def _rule(builder: Builder, instruction: Instruction) -> None:
    if not _may_flush(instruction):
        builder.append(instruction)
        return
    usual, tiny, done = Block(), Block(), Block()
    pointer, *addends = instruction.operands
    magnitudes: list[Value] = [
        builder.value(Op.MATH, float32, each, attribute=MathFunction.FABS) for each in addends
    ]
    least = functools.reduce(functools.partial(builder.binary, Op.MIN), magnitudes)
    builder.branch(builder.compare(Comparison.LT, least, Constant(float32, NEVER_FLUSHED)), tiny, usual)
    builder.start(usual)
    builder.append(instruction)
    builder.jump(done)
    builder.start(tiny)
    if len(addends) == 1:
        _add_by_swapping(builder, instruction, tiny)
    else:
        for index, addend in enumerate(addends):
            operands = builder.offset(pointer, index * float32.size), addend
            _rule(builder, replace(instruction, operands=operands, results=instruction.results[index:][:1]))
    builder.jump(done)
    builder.start(done)


def _add_by_swapping(builder: Builder, update: Instruction, retry: Block) -> None:
    """Add in a compare-and-swap loop.

    The first read is itself an update with the add's order, so an add that changes nothing is complete there.
    Adding zero, which is common, then never has to retry.
    """
    pointer, addend = update.operands
    ordering = {"order": update.order, "scope": update.scope}
    old = builder.value(
        Op.ATOMIC_UPDATE, uint32, pointer, Constant(uint32, 0), attribute=AtomicOp.OR, **ordering
    )
    new = builder.bitcast(builder.binary(Op.ADD, builder.bitcast(old, float32), addend), uint32)
    with builder.when(builder.compare(Comparison.NE, new, old)):
        seen, swapped = builder.value(Op.ATOMIC_CAS, uint32, pointer, old, new, **ordering), Block()
        builder.branch(builder.compare(Comparison.EQ, seen, old), swapped, retry)
        builder.start(swapped)
    for result in update.results:
        builder.move(result, builder.bitcast(old, float32))
