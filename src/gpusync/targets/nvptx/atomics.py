"""Rewrite atomics into those that PTX has, before they are written out."""

from __future__ import annotations

from gpusync.ir.builder import Builder
from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Constant, Instruction, Program, Value
from gpusync.ir.rewrite import rewrite
from gpusync.ir.source import CompileError
from gpusync.ir.types import Order, Pointer, Scalar, Scope, Space, bfloat16, float32, uint16, uint32
from gpusync.targets.llvm_text import NARROW_FLOAT, scalar
from gpusync.targets.nvptx.chips import Chip
from gpusync.targets.nvptx.ordering import ACCESS

LOCAL, SHARED = Pointer(Space.LOCAL), Pointer(Space.SHARED)

NEVER_FLUSHED = 2.0**-100
"""`atom.add.f32` flushes subnormals in global memory. That cannot show when the addend is at least this
large: a subnormal old value is then lost in rounding anyway, and the sum is zero or normal."""


def legalise(program: Program, chip: Chip) -> Program:
    if not any(instruction.op in ACCESS for instruction in program.instructions()):
        return program
    _refuse_maybe_local(program)

    def rule(builder: Builder, instruction: Instruction) -> None:
        if instruction.op not in ACCESS:
            builder.append(instruction)
        elif instruction.operands[0].type == LOCAL:
            _access_plainly(builder, instruction)
        elif _adds(instruction, float32) and instruction.operands[0].type != SHARED:
            _add_without_flushing(builder, instruction)
        elif _adds(instruction, bfloat16) and not chip.adds_bfloat16:
            _add_bfloat16(builder, instruction)
        else:
            builder.append(instruction)

    return rewrite(program, lambda _function, _builder: rule)


def _adds(instruction: Instruction, type_: Scalar) -> bool:
    return instruction.mode == "add" and instruction.operands[1].type is type_


def _refuse_maybe_local(program: Program) -> None:
    if not any(each.op is Op.CONVERT and each.operands[0].type == LOCAL for each in program.instructions()):
        return
    for instruction in program.instructions():
        if instruction.op in ACCESS and instruction.operands[0].type == Pointer(Space.GENERIC):
            raise CompileError(
                "this array may be a local one, and NVIDIA has no atomics on local memory",
                at=instruction.span,
                fix="keep local arrays in variables of their own",
            )


def _access_plainly(builder: Builder, access: Instruction) -> None:
    """No other thread can reach local memory."""
    pointer, *values = access.operands
    if access.op is Op.ATOMIC_STORE:
        builder.store(pointer, values[0])
        return
    old = builder.load((values or access.results)[0].type, pointer)
    if access.op is Op.ATOMIC_CAS:
        builder.store(pointer, builder.select(builder.compare("eq", old, values[0]), values[1], old))
    elif access.mode == "exchange":
        builder.store(pointer, values[0])
    elif access.op is Op.ATOMIC_UPDATE:
        builder.store(pointer, _updated(builder, access, old))
    _set_result(builder, access, old)


def _add_without_flushing(builder: Builder, update: Instruction) -> None:
    pointer, addend = update.operands
    usual, tiny, done = Block(), Block(), Block()
    magnitude = builder.value(Op.MATH, float32, addend, mode="fabs")
    builder.branch(builder.compare("lt", magnitude, Constant(float32, NEVER_FLUSHED)), tiny, usual)
    builder.start(usual)
    builder.append(update)
    builder.jump(done)

    # Reading with an update that changes nothing keeps the order, so a sum that equals the old value is
    # finished there. Adding zero, which is common, then never has to retry.
    builder.start(tiny)
    zero = Constant(uint32, 0)
    old = builder.value(Op.ATOMIC_UPDATE, uint32, pointer, zero, mode="or", **_ordering(update))
    new = builder.bitcast(_updated(builder, update, builder.bitcast(old, float32)), uint32)
    with builder.when(builder.compare("ne", new, old)):
        _swap_or_retry(builder, update, old, new, tiny)
    _set_result(builder, update, old)
    builder.jump(done)
    builder.start(done)


def _add_bfloat16(builder: Builder, update: Instruction) -> None:
    retry = Block()
    builder.jump(retry)
    builder.start(retry)
    old = builder.value(Op.ATOMIC_LOAD, uint16, update.operands[0], scope=update.scope)
    new = builder.bitcast(_updated(builder, update, builder.bitcast(old, bfloat16)), uint16)
    _swap_or_retry(builder, update, old, new, retry)
    _set_result(builder, update, old)


def _updated(builder: Builder, update: Instruction, old: Value) -> Value:
    """What the update stores over `old`."""
    type_ = scalar(old)
    working = float32 if type_ in NARROW_FLOAT else type_
    left, right = (builder.convert(value, working) for value in (old, update.operands[1]))
    return builder.convert(builder.binary(Op[update.mode.upper()], left, right), type_)


def _swap_or_retry(builder: Builder, update: Instruction, old: Value, new: Value, retry: Block) -> None:
    seen = builder.value(Op.ATOMIC_CAS, old.type, update.operands[0], old, new, **_ordering(update))
    swapped = Block()
    builder.branch(builder.compare("eq", seen, old), swapped, retry)
    builder.start(swapped)


def _ordering(access: Instruction) -> dict[str, Order | Scope]:
    return {"order": access.order, "scope": access.scope}


def _set_result(builder: Builder, access: Instruction, old: Value) -> None:
    for result in access.results:
        builder.move(result, builder.bitcast(old, scalar(result)))
