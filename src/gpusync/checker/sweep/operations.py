"""Compile each kind of pure instruction, once, to a loop over a block's threads.

The loop's body is the instruction itself, so the CPU target gives it its meaning and LLVM vectorises it. Its
signature is `void operation(Worker *, uint32 *offsets, int64 begin, int64 end)`, with the range in words of a
`Threads`. It also computes for the inactive threads in that range, from junk, so it must be unable to trap.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gpusync.checker.sweep.interpreter.state import WORD_THREADS
from gpusync.ir.attributes import Attribute, Comparison
from gpusync.ir.builder import Builder
from gpusync.ir.flow import back_edges
from gpusync.ir.layout import RAW
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Block, Constant, Function, Instruction, Program, Register, Value
from gpusync.ir.types import Scalar, Type, int64, uint32
from gpusync.runtime import native
from gpusync.targets.cpu import jit
from gpusync.targets.cpu.emitter import HostEmitter
from gpusync.targets.llvm_text import symbol_name

_SYMBOL = symbol_name("operation")
MOST_INSTRUCTIONS = 200
"""A longer routine is interpreted, since compiling it would take longer than that saves."""
CONTEXT_OPS = frozenset(op for op in Op if op.effect is Effect.PURE and op.types.startswith("->")) | {
    Op.IS_SHARED,
    Op.IS_LOCAL,
    Op.SHARED_WINDOW,
}
"""The pure operations whose results depend on more than their operands."""


class Operation(NamedTuple):
    op: Op
    attribute: Attribute | None
    callee: Function | None
    operands: tuple[Type, ...]
    are_uniform: tuple[bool, ...]
    results: tuple[Type, ...]
    is_uniform: bool
    """Whether it computes one value for the whole block."""


def is_operation(function: Function) -> bool:
    """Whether a routine is short, only computes, and ends whatever its arguments, like one instruction."""
    routines = _with_callees(function)
    code = [each for routine in routines for each in routine.instructions()]
    return (
        len(code) <= MOST_INSTRUCTIONS
        and all(map(_only_computes, code))
        and not any(map(back_edges, routines))
    )


def _only_computes(instruction: Instruction) -> bool:
    if instruction.op.effect is Effect.PURE:
        return instruction.op not in CONTEXT_OPS and not _may_trap(instruction)
    return instruction.op in (Op.CALL, Op.JUMP, Op.BRANCH, Op.SWITCH, Op.RETURN)


def _may_trap(instruction: Instruction) -> bool:
    type_ = instruction.results[0].type
    return instruction.op in (Op.DIV, Op.REM) and isinstance(type_, Scalar) and type_.is_integer


def _with_callees(function: Function) -> list[Function]:
    found = [function]
    for each in found:
        callees = dict.fromkeys(instruction.callee for instruction in each.instructions())
        found += [callee for callee in callees if callee and callee not in found]
    return found


class _Emitter(HostEmitter):
    """Marks the rows as `noalias`, since the rows of one step never overlap."""

    def parameter(self, function: Function, register: Register) -> str:
        return "ptr noalias" if register.type == RAW and function.name == "loop" else self.type(register.type)

    def attributes(self, function: Function) -> str:
        return "nounwind" if function in self.exports else "nounwind alwaysinline"


@functools.lru_cache(maxsize=4096)
def compiled(operation: Operation) -> jit.Address:
    def text() -> str:
        loop, helpers = _loop(operation), _with_callees(operation.callee) if operation.callee else []
        return _Emitter(Program(_entry(loop), [loop, *helpers])).text()

    return _loaded(native.object_code(repr(operation), text, not operation.callee, jit.Effort.VECTOR))[1]


@functools.cache
def _loaded(code: bytes) -> tuple[jit.Library, jit.Address]:
    library = jit.Library(code, [_SYMBOL])
    return library, library[_SYMBOL]


def _entry(loop: Function) -> Function:
    worker, offsets, begin, end = Register(RAW), Register(RAW), Register(int64), Register(int64)
    builder = Builder(Function("operation", [worker, offsets, begin, end]))
    rows = [
        builder.offset(worker, builder.convert(builder.load(uint32, offsets, 4 * index), int64))
        for index in range(len(loop.parameters) - 2)
    ]
    first, limit = (builder.binary(Op.MUL, words, WORD_THREADS) for words in (begin, end))
    builder.emit(Op.CALL, first, limit, *rows, callee=loop)
    builder.emit(Op.RETURN)
    return builder.function


def _loop(operation: Operation) -> Function:
    thread, limit = Register(int64), Register(int64)
    operands, results = ([Register(RAW) for _ in types] for types in (operation.operands, operation.results))
    builder = Builder(Function("loop", [thread, limit, *operands, *results]))
    body, end = Block(), Block()
    builder.jump(body)
    builder.start(body)

    def place(row: Register, type_: Type, is_uniform: bool) -> Value:
        return row if is_uniform else builder.offset(row, builder.binary(Op.MUL, thread, type_.size))

    given = zip(operands, operation.operands, operation.are_uniform, strict=True)
    values = [builder.load(type_, place(row, type_, is_uniform)) for row, type_, is_uniform in given]
    for row, result in zip(results, _compute(builder, operation, values), strict=True):
        builder.store(place(row, result.type, operation.is_uniform), result)
    if operation.is_uniform:
        builder.jump(end)
    else:
        builder.move(thread, builder.binary(Op.ADD, thread, 1))
        builder.branch(builder.compare(Comparison.LT, thread, limit), body, end)
    builder.start(end)
    builder.emit(Op.RETURN)
    return builder.function


def _compute(builder: Builder, operation: Operation, values: Sequence[Value]) -> tuple[Register, ...]:
    results = tuple(map(Register, operation.results))
    instruction = Instruction(
        operation.op, results, tuple(values), attribute=operation.attribute, callee=operation.callee
    )
    if _may_trap(instruction):
        dividend, divisor = values
        assert isinstance(divisor.type, Scalar)
        traps = builder.compare(Comparison.EQ, divisor, 0)
        if divisor.type.is_signed:
            is_least = builder.compare(Comparison.EQ, dividend, divisor.type.min)
            overflows = builder.binary(Op.AND, is_least, builder.compare(Comparison.EQ, divisor, -1))
            traps = builder.binary(Op.OR, traps, overflows)
        safe = builder.select(traps, Constant(divisor.type, 1), divisor)
        instruction = replace(instruction, operands=(dividend, safe))
    builder.append(instruction)
    return results
