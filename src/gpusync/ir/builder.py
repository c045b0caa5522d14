"""Append instructions to a function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gpusync.ir.attributes import Comparison, MathFunction
from gpusync.ir.ops import Effect, Op
from gpusync.ir.program import Block, Constant, Function, Instruction, Register, Value, Variable
from gpusync.ir.source import NOWHERE, Span
from gpusync.ir.types import Pointer, Scalar, Type, bool_, float32, float64, int64, uint32


class Builder:
    """Appends instructions to `block`, and gives each of them the current `span`."""

    def __init__(self, function: Function, entry: Block | None = None) -> None:
        self.function = function
        self.span: Span = NOWHERE
        self.block = self.start(entry or Block())

    def start(self, block: Block) -> Block:
        """Add `block` to the end of the function, and append instructions to it from now on."""
        self.function.blocks.append(block)
        self.block = block
        return block

    @property
    def terminated(self) -> bool:
        instructions = self.block.instructions
        return bool(instructions) and instructions[-1].op.effect is Effect.TERMINATOR

    def append(self, instruction: Instruction) -> None:
        self.block.instructions.append(instruction)

    def emit(self, op: Op, *operands: Value, **fields: Any) -> None:
        """Emit an operation that has no result, or whose result registers are given as `results=`."""
        self.append(Instruction(op, operands=operands, span=self.span, **fields))

    def value(self, op: Op, type_: Type, *operands: Value, **fields: Any) -> Register:
        """Emit an operation that has one result, and return the new register that holds it."""
        result = Register(type_)
        self.append(Instruction(op, (result,), operands, self.span, **fields))
        return result

    def values(self, op: Op, types: Sequence[Type], *operands: Value, **fields: Any) -> tuple[Register, ...]:
        results = tuple(map(Register, types))
        self.emit(op, *operands, results=results, **fields)
        return results

    def move(self, register: Register, value: Value) -> None:
        self.append(Instruction(Op.MOVE, (register,), (value,), self.span))

    @staticmethod
    def like(model: Value, value: Value | int) -> Value:
        """Turn a Python integer into a constant of `model`'s type. Any other value is returned as it is."""
        if not isinstance(value, int):
            return value
        type_ = model.type
        return Constant(type_, type_.wrap(value) if isinstance(type_, Scalar) and type_.is_integer else value)

    def binary(self, op: Op, left: Value, right: Value | int) -> Value:
        return self.value(op, left.type, left, self.like(left, right))

    def compare(self, comparison: Comparison, left: Value, right: Value | int) -> Value:
        return self.value(Op.COMPARE, bool_, left, self.like(left, right), attribute=comparison)

    def select(self, condition: Value, if_true: Value, if_false: Value | int) -> Value:
        return self.value(Op.SELECT, if_true.type, condition, if_true, self.like(if_true, if_false))

    def bitcast(self, value: Value, type_: Scalar) -> Value:
        return value if value.type is type_ else self.value(Op.BITCAST, type_, value)

    def convert(self, value: Value, type_: Type) -> Value:
        """Convert between any two number types with only one rounding. A pointer converts as CONVERT says."""
        source = value.type
        if source == type_:
            return value
        if isinstance(source, Scalar) and isinstance(type_, Scalar):
            if source.is_float and source.bits <= 16 and type_ is not float32:
                return self.convert(self.convert(value, float32), type_)
            if type_ is bool_:
                return self.compare(Comparison.NE, value, 0)
            if type_.is_float and type_.bits <= 16 and source is not float32:
                exact = source.bits <= 16
                return self.convert(
                    self.convert(value, float32) if exact else self._round_to_odd(value), type_
                )
            if isinstance(value, Constant) and type_.is_integer and not source.is_float:
                return Constant(type_, type_.wrap(int(value.value)))
        return self.value(Op.CONVERT, type_, value)

    def _round_to_odd(self, value: Value) -> Value:
        """Truncate to a float32, and set its last bit if it is inexact. A second rounding is then correct."""
        wide = self.convert(value, float64)
        near = self.convert(wide, float32)
        back = self.convert(near, float64)
        magnitudes = [
            self.value(Op.MATH, float64, number, attribute=MathFunction.FABS) for number in (back, wide)
        ]
        overshot = self.convert(self.compare(Comparison.GT, *magnitudes), uint32)
        truncated = self.binary(Op.SUB, self.bitcast(near, uint32), overshot)
        inexact = self.convert(self.compare(Comparison.NE, back, wide), uint32)
        return self.bitcast(self.binary(Op.OR, truncated, inexact), float32)

    def offset(self, pointer: Value, distance: Value | int) -> Value:
        if isinstance(distance, int):
            distance = Constant(int64, distance)
        if distance == Constant(int64, 0):
            return pointer
        return self.value(Op.OFFSET, pointer.type, pointer, distance)

    def address_of(self, variable: Variable) -> Register:
        return self.value(Op.ADDRESS_OF, Pointer(variable.space), variable=variable)

    def load(self, type_: Type, pointer: Value, offset: int = 0) -> Register:
        return self.value(Op.LOAD, type_, self.offset(pointer, offset))

    def store(self, pointer: Value, value: Value, offset: int = 0) -> None:
        self.emit(Op.STORE, self.offset(pointer, offset), value)

    def jump(self, target: Block) -> None:
        self.emit(Op.JUMP, targets=(target,))

    def branch(self, condition: Value, if_true: Block, if_false: Block) -> None:
        self.emit(Op.BRANCH, condition, targets=(if_true, if_false))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """The instructions that are emitted inside the `with` block run only if `condition` holds."""
        then, after = Block(), Block()
        self.branch(condition, then, after)
        self.start(then)
        yield
        if not self.terminated:
            self.jump(after)
        self.start(after)
