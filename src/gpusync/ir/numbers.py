"""Write IR with Python's operators, so that an instruction's meaning reads like an ISA's pseudocode.

A `Num` is an IR value together with the `Code` being written: `a + b` emits an addition. Integers wrap, and
`>>` and comparisons follow the type's sign. Constants are folded by `ir/folding.py`, so `x + 0` and `x * 1`
are `x` itself and not a copy of it.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, cast

from gpusync.ir.attributes import Attribute, CallKind, Comparison, FailureKind, LoopKind, MathFunction
from gpusync.ir.builder import Builder
from gpusync.ir.folding import FoldingBuilder
from gpusync.ir.ops import Op
from gpusync.ir.program import Block, Constant, Function, Instruction, Register, Value, Variable
from gpusync.ir.source import NOWHERE
from gpusync.ir.types import SIGNED, UNSIGNED, Agent, Pointer, Scalar, Space, float32, int64, uint32, uint64


class Place(NamedTuple):
    """An address that is known while translating: an offset into a variable, or from a local pointer."""

    base: Variable | Register
    size: int | None
    """The bytes that may be accessed from the base, if that is known."""
    offset: int = 0

    def moved(self, distance: int) -> Place:
        return Place(self.base, self.size, int64.wrap(self.offset + distance))


class Num:
    __slots__ = ("borrowed", "code", "place", "type", "value")

    def __init__(self, code: Code, value: Value, place: Place | None = None, borrowed: bool = False) -> None:
        assert isinstance(value.type, Scalar)
        self.code = code
        self.value = value
        self.type = value.type
        self.place = place
        """Where the value points, if it is an address that is known while translating."""
        self.borrowed = borrowed
        """Whether the value is in one of the source program's registers, which a later write may change."""

    @property
    def constant(self) -> int | None:
        """The value, if it is an integer or bool that is known now."""
        return int(self.value.value) if isinstance(self.value, Constant) and not self.type.is_float else None

    def like(self, other: Num | float) -> Num:
        """`other` as a Num of this type, to which a Python number is converted."""
        if isinstance(other, Num):
            assert other.type is self.type, f"{other.type} beside {self.type}"
            return other
        return self.code.constant(self.type, other)

    def apply(self, op: Op, *others: Num | float, attribute: Attribute | None = None) -> Num:
        """Emit an operation whose operands and result all have this type."""
        return self.code.compute(op, self.type, self, *map(self.like, others), attribute=attribute)

    def binary(self, op: Op, other: Num | float) -> Num:
        other = self.like(other)
        value = self.code.binary(op, self.value, other.value)
        if value is self.value:
            return self
        if self.place and op is Op.ADD and (distance := other.constant) is not None:
            return Num(self.code, value, self.place.moved(distance))
        return Num(self.code, value)

    def compare(self, comparison: Comparison, other: Num | float) -> Num:
        return Num(self.code, self.code.compare(comparison, self.value, self.like(other).value))

    def __add__(self, other: Num | float) -> Num:
        return self.binary(Op.ADD, other)

    def __sub__(self, other: Num | float) -> Num:
        return self.binary(Op.SUB, other)

    def __rsub__(self, other: float) -> Num:
        return self.like(other) - self

    def __mul__(self, other: Num | float) -> Num:
        return self.binary(Op.MUL, other)

    def __truediv__(self, other: Num | float) -> Num:
        """As in C: integers truncate."""
        return self.binary(Op.DIV, other)

    def __mod__(self, other: Num | int) -> Num:
        return self.binary(Op.REM, other)

    def __and__(self, other: Num | int) -> Num:
        return self.binary(Op.AND, other)

    def __or__(self, other: Num | int) -> Num:
        return self.binary(Op.OR, other)

    def __xor__(self, other: Num | int) -> Num:
        return self.binary(Op.XOR, other)

    def __lshift__(self, count: Num | int) -> Num:
        return self.binary(Op.SHL, count.to(self.type) if isinstance(count, Num) else count)

    def __rshift__(self, count: Num | int) -> Num:
        return self.binary(Op.SHR, count.to(self.type) if isinstance(count, Num) else count)

    def __neg__(self) -> Num:
        return self.apply(Op.NEG) if self.type.is_float else 0 - self

    def __invert__(self) -> Num:
        return self ^ -1

    def __abs__(self) -> Num:
        return self.math(MathFunction.FABS) if self.type.is_float else (self < 0).pick(-self, self)

    def __lt__(self, other: Num | float) -> Num:
        return self.compare(Comparison.LT, other)

    def __le__(self, other: Num | float) -> Num:
        return self.compare(Comparison.LE, other)

    def __gt__(self, other: Num | float) -> Num:
        return self.compare(Comparison.GT, other)

    def __ge__(self, other: Num | float) -> Num:
        return self.compare(Comparison.GE, other)

    def eq(self, other: Num | float) -> Num:
        return self.compare(Comparison.EQ, other)

    def ne(self, other: Num | float) -> Num:
        return self.compare(Comparison.NE, other)

    def min(self, other: Num | float) -> Num:
        return self.binary(Op.MIN, other)

    def max(self, other: Num | float) -> Num:
        return self.binary(Op.MAX, other)

    def math(self, function: MathFunction, *others: Num | float) -> Num:
        return self.apply(Op.MATH, *others, attribute=function)

    @property
    def is_nan(self) -> Num:
        return self.ne(self)

    def pick(self, if_true: Num | float, if_false: Num | float) -> Num:
        """`if_true if self else if_false`, where at least one of the two is a Num."""
        model = if_true if isinstance(if_true, Num) else if_false
        assert isinstance(model, Num)
        if_true, if_false = model.like(if_true), model.like(if_false)
        if self.constant is not None:
            return if_true if self.constant else if_false
        return self.code.compute(Op.SELECT, model.type, self, if_true, if_false)

    def to(self, type_: Scalar) -> Num:
        """The number in another type, converted as the IR's CONVERT does."""
        if type_ is self.type:
            return self
        same_address = self.place if type_.bits == 64 and type_.is_integer else None
        return Num(self.code, self.code.convert(self.value, type_), same_address)

    def view(self, type_: Scalar) -> Num:
        """The same bits in another type."""
        if type_.is_float == self.type.is_float:
            return self.to(type_)
        if self.constant is not None and type_.bits > 16:
            bits = self.constant.to_bytes(type_.size, "little", signed=self.type.is_signed)
            (number,) = struct.unpack("<f" if type_ is float32 else "<d", bits)
            if not math.isnan(number):
                return self.code.constant(type_, number)
        return self.code.compute(Op.BITCAST, type_, self)

    @property
    def unsigned(self) -> Num:
        return self.view(UNSIGNED[self.type.bits])

    @property
    def signed(self) -> Num:
        return self.view(SIGNED[self.type.bits])

    def split(self, type_: Scalar) -> list[Num]:
        """The bits as several narrower values, lowest first."""
        whole, part = self.unsigned, UNSIGNED[type_.bits]
        return [(whole >> shift).to(part).view(type_) for shift in range(0, self.type.bits, type_.bits)]

    def assign(self, value: Num | float) -> None:
        """Change a Num that `Code.variable` made."""
        assert isinstance(self.value, Register)
        self.code.move(self.value, self.like(value).value)


def join(parts: Sequence[Num]) -> Num:
    """The inverse of `Num.split`."""
    bits = parts[0].type.bits
    first, *others = (part.unsigned.to(UNSIGNED[bits * len(parts)]) for part in parts)
    for position, part in enumerate(others, 1):
        first |= part << bits * position
    return first


def join_each(parts: Sequence[Num], count: int) -> list[Num]:
    """Join each group of `count` consecutive parts."""
    return [join(parts[start : start + count]) for start in range(0, len(parts), count)]


class Code(FoldingBuilder):
    """A function being written with Nums. `routines` is shared by all the functions of a program."""

    def __init__(self, function: Function, routines: dict[Hashable, Function]) -> None:
        super().__init__(function)
        self.routines = routines
        self._agent = Agent.NONE

    @classmethod
    @contextmanager
    def continuing(cls, builder: Builder, routines: dict[Hashable, Function]) -> Iterator[Code]:
        """Write with Nums at another builder's position, and then move that builder past the new code."""
        code = cls(Function(""), routines)
        code.function, code.block, code.span = builder.function, builder.block, builder.span
        yield code
        builder.block = code.block

    def constant(self, type_: Scalar, number: float) -> Num:
        return Num(self, Constant(type_, float(number) if type_.is_float else type_.wrap(int(number))))

    def compute(self, op: Op, type_: Scalar, *operands: Num | Value, **fields: Any) -> Num:
        result = Register(type_)
        self.block.instructions.append(Instruction(op, (result,), _values(operands), self.span, **fields))
        return Num(self, result)

    def do(self, op: Op, *operands: Num | Value, **fields: Any) -> None:
        self.emit(op, *_values(operands), **fields)

    def variable(self, initial: Num) -> Num:
        """A copy of `initial` in a new register, which `Num.assign` may change."""
        return self.compute(Op.MOVE, initial.type, initial)

    def pointer(self, address: Num, space: Space = Space.GENERIC) -> Value:
        return self.convert(address.to(uint64).value, Pointer(space))

    def address(self, pointer: Value) -> Num:
        return Num(self, self.convert(pointer, uint64))

    def fail(self, kind: FailureKind, message: str, *values: Num) -> None:
        """Stop the launch. Each `{}` of the message stands for one of the values."""
        self.do(Op.FAIL, *values, attribute=kind, text=tuple(message.split("{}", len(values))))

    def require(self, condition: Num, message: str, *values: Num) -> None:
        """Stop the launch unless `condition` holds, as where an ISA leaves the behaviour undefined."""
        if not condition.constant:
            with self.when((~condition).value):
                self.fail(FailureKind.VALUE, message, *values)

    @contextmanager
    def loop(self, condition: Callable[[], Num]) -> Iterator[None]:
        test = Block()
        self.jump(test)
        self.start(test)
        with self.when(condition().value):
            yield
            self.jump(test)

    @contextmanager
    def count(self, start: Num, stop: Num | int, step: int = 1) -> Iterator[Num]:
        """A loop over `range(start, stop, step)`."""
        counter = self.variable(start)
        with self.loop(lambda: counter < stop):
            yield counter
            counter.assign(counter + step)

    @contextmanager
    def repeat(self, times: Num | int) -> Iterator[Num]:
        """A loop over `range(times)`, for a small `times` above 0. It has no pause, and so runs faster."""
        counter, body, after = self.variable(self.constant(uint32, 0)), Block(), Block()
        self.jump(body)
        self.start(body)
        yield counter
        counter.assign(counter + 1)
        self.do(Op.BRANCH, counter < times, targets=(body, after), attribute=LoopKind.BOUNDED)
        self.start(after)

    @contextmanager
    def acting_for(self, agent: Agent) -> Iterator[None]:
        """Mark the accesses that the `with` block emits as `agent`'s, also inside its sited routines."""
        first, written, blocks = self.block, len(self.block.instructions), len(self.function.blocks)
        outer, self._agent = self._agent, agent
        try:
            yield
        finally:
            self._agent = outer
        later = (each for block in self.function.blocks[blocks:] for each in block.instructions)
        for each in (*first.instructions[written:], *later):
            if "agent" in each.op.fields and not each.agent and each.operands[0].type != Pointer(Space.LOCAL):
                each.agent = agent

    def call(self, routine: Callable[..., Sequence[Num]], *arguments: Any, sited: bool = False) -> list[Num]:
        """Emit a call of `routine`, which becomes one IR function for each choice of its non-Num arguments.

        A routine that touches memory or synchronizes must be `sited`: it then has a copy for each source
        position, so that a report can name the caller's line.
        """
        span = self.span if sited else NOWHERE
        agent = self._agent if sited else Agent.NONE
        key = (routine, span, agent, *(each.type if isinstance(each, Num) else each for each in arguments))
        if key not in self.routines:
            code = Code(Function(routine.__name__.lstrip("_"), span=span), self.routines)
            code.span = span
            inner = [Num(code, Register(each.type)) if isinstance(each, Num) else each for each in arguments]
            code.function.parameters = [cast(Register, each.value) for each in inner if isinstance(each, Num)]
            with code.acting_for(agent) if agent else nullcontext():
                results = routine(*inner)
            code.do(Op.RETURN, *results)
            code.function.results = tuple(result.type for result in results)
            self.routines[key] = code.function
        callee = self.routines[key]
        passed = (each.value for each in arguments if isinstance(each, Num))
        return [Num(self, result) for result in self.values(Op.CALL, callee.results, *passed, callee=callee)]

    def mix(self, routine: Callable[..., Sequence[Num]], *arguments: Any) -> list[Num]:
        """As `call`, for a pure routine such as a long sum. The checker tracks values past it in one step."""
        results = self.call(routine, *arguments)
        self.block.instructions[-1].attribute = CallKind.MIXING
        return results


def _values(operands: Sequence[Num | Value]) -> tuple[Value, ...]:
    return tuple([operand.value if isinstance(operand, Num) else operand for operand in operands])
