"""Build masked reductions and run-time sleeps as loops.

The hardware can only reduce over the whole wave, and only sleep for a constant time.
"""

from __future__ import annotations

import math
from dataclasses import replace

from gpusync.ir.attributes import Comparison, Reduction
from gpusync.ir.builder import Builder
from gpusync.ir.ops import ALL_LANES, Op
from gpusync.ir.program import Block, Constant, Instruction, Program, Register, Value
from gpusync.ir.rewrite import rewrite
from gpusync.ir.types import Scalar, uint32, uint64
from gpusync.targets.llvm_text import scalar

WHOLE_WAVE = Constant(uint64, ALL_LANES)

SLEEP_STEP = 32
"""Nanoseconds in a step of `s_sleep`, which is 64 cycles at about 2 GHz."""
LONGEST_SLEEP = 127 * SLEEP_STEP
SHORT_SLEEP = 4 * SLEEP_STEP
LONGEST_HINT = 1_000_000
"""The most nanoseconds that any GPU target sleeps at once."""


def identity(reduction: Reduction, type_: Scalar) -> Constant:
    """The value that leaves a reduction as it is."""
    if type_.is_float:
        return Constant(type_, -0.0 if reduction is Reduction.ADD else math.nan)
    identities = {Reduction.MIN: type_.max, Reduction.MAX: type_.min, Reduction.AND: type_.wrap(-1)}
    return Constant(type_, identities.get(reduction, 0))


def rewrite_waves(program: Program) -> Program:
    if not any(map(_needs_loop, program.instructions())):
        return program
    return rewrite(program, lambda _function, _builder: _rule)


def _needs_loop(instruction: Instruction) -> bool:
    if instruction.op is Op.SLEEP:
        (time,) = instruction.operands
        return not isinstance(time, Constant) or time.value > LONGEST_SLEEP
    return instruction.op is Op.LANE_REDUCE and instruction.operands[0] != WHOLE_WAVE


def _rule(builder: Builder, instruction: Instruction) -> None:
    if not _needs_loop(instruction):
        builder.append(instruction)
    elif instruction.op is Op.SLEEP:
        _sleep_repeatedly(builder, instruction.operands[0])
    else:
        _reduce_each_mask(builder, instruction)


def _sleep_repeatedly(builder: Builder, nanoseconds: Value) -> None:
    slept, again, done = Register(uint32), Block(), Block()
    wanted = builder.binary(Op.MIN, nanoseconds, LONGEST_HINT)
    builder.move(slept, Constant(uint32, 0))
    builder.jump(again)
    builder.start(again)
    builder.emit(Op.SLEEP, Constant(uint32, SHORT_SLEEP))
    builder.move(slept, builder.binary(Op.ADD, slept, SHORT_SLEEP))
    builder.branch(builder.compare(Comparison.LT, slept, wanted), again, done)
    builder.start(done)


def _reduce_each_mask(builder: Builder, reduction: Instruction) -> None:
    """The whole wave runs one round for each distinct mask, which is identified by its lowest live lane."""
    mask, value = reduction.operands
    waiting, total, again, done = Register(uint64), Register(value.type), Block(), Block()
    builder.emit(Op.LANE_MASK, results=(waiting,))
    name = builder.value(Op.TRAILING_ZEROS, uint64, builder.binary(Op.AND, mask, waiting))
    builder.jump(again)

    builder.start(again)
    mine = builder.compare(Comparison.EQ, name, builder.value(Op.TRAILING_ZEROS, uint64, waiting))
    part, group = (
        builder.select(mine, value, identity(reduction.attribute_as(Reduction), scalar(value))),
        Register(value.type),
    )
    builder.append(replace(reduction, results=(group,), operands=(WHOLE_WAVE, part)))
    builder.move(total, builder.select(mine, group, total))
    served = builder.value(Op.BALLOT, uint64, WHOLE_WAVE, mine)
    # The lowest waiting lane is always removed, so that masks which disagree cannot make the loop endless.
    others = builder.binary(Op.AND, waiting, builder.binary(Op.SUB, waiting, 1))
    builder.move(waiting, builder.binary(Op.AND, others, builder.binary(Op.XOR, served, ALL_LANES)))
    builder.branch(builder.compare(Comparison.NE, waiting, 0), again, done)

    builder.start(done)
    builder.move(reduction.results[0], total)
