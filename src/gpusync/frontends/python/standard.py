"""Python's built-in functions, and the few others of its standard library that kernels may call."""

from __future__ import annotations

import dataclasses
import functools
import operator

import numpy as np

from gpusync.frontends.python import maths, members, operators
from gpusync.frontends.python.context import Context, implements
from gpusync.frontends.python.operators import fold
from gpusync.frontends.python.primitives import static_range
from gpusync.frontends.python.promotion import convert, integer_operand, number_type, operand_of
from gpusync.frontends.python.values import (
    Array,
    Number,
    Range,
    Record,
    Text,
    Value,
    Weak,
    count,
    describe,
    is_static,
    known_integer,
    require_dtype,
)
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant
from gpusync.ir.program import Value as Operand
from gpusync.ir.source import CompileError
from gpusync.ir.types import float64, int64, uint64

ZERO, ONE = Constant(int64, 0), Constant(int64, 1)


def _operator(name: str, context: Context, left: Value, right: Value) -> Value:
    rule = operators.compare if name in operators.COMPARISONS else operators.binary
    return rule(context, name, left, right)


for _name in operators.BINARY | operators.COMPARISONS:
    implements(getattr(operator, _name))(functools.partial(_operator, _name))
for _function, _name in {pow: "pow", np.power: "pow", np.add: "add", np.multiply: "mul"}.items():
    implements(_function)(functools.partial(_operator, _name))


@implements(int)
def to_int(context: Context, value: Value) -> Value:
    if is_static(value):
        return fold(int, value)
    if (known := known_integer(value)) is not None:
        return known
    dtype = uint64 if number_type(value).dtype is uint64 else int64
    return Number(convert(context.builder, value, dtype), max(Weak.COUNT, value.weak))


@implements(float)
def to_float(context: Context, value: Value) -> Value:
    if is_static(value):
        return fold(float, value)
    dtype, weak = number_type(value)
    is_wide = dtype.bits > (32 if dtype.is_float else 16) and weak is not Weak.LITERAL
    return Number(convert(context.builder, value, float64), Weak.COUNT if is_wide else Weak.LITERAL)


@implements(bool)
def to_bool(context: Context, value: Value) -> Value:
    return operators.boolean(operators.truth(context.builder, value))


@implements(divmod)
def divide(context: Context, dividend: Value, divisor: Value) -> Value:
    return tuple(operators.binary(context, name, dividend, divisor) for name in ("floordiv", "mod"))


@implements(tuple)
def items_of(context: Context, value: Value) -> tuple[Value, ...]:
    items = members.as_tuple(value)
    if items is None:
        fix = "write a for loop, or use gs.static_range for a constant number of iterations"
        raise CompileError(f"expected a tuple, got {describe(value)}", fix=fix)
    return items


def _extreme(op: Op, context: Context, *values: Value) -> Value:
    items = items_of(context, values[0]) if len(values) == 1 else values
    if not items:
        raise CompileError("there is nothing to compare")
    return functools.reduce(functools.partial(maths.extreme, op, "first", context), items)


implements(min)(functools.partial(_extreme, Op.MIN))
implements(max)(functools.partial(_extreme, Op.MAX))


@implements(sum)
def total(context: Context, values: Value, start: Value = None) -> Value:
    items = items_of(context, values)
    # Adding 0 to a float is no identity to LLVM, because of -0.0, and would cost an instruction.
    if start is None and items and number_type(items[0]).dtype.is_float:
        start, items = items[0], items[1:]
    return functools.reduce(
        functools.partial(operators.binary, context, "add"), items, 0 if start is None else start
    )


@implements(all)
def every(context: Context, values: Value) -> Value:
    return operators.combine(context.builder, Op.AND, list(items_of(context, values)))


@implements(any)
def some(context: Context, values: Value) -> Value:
    return operators.combine(context.builder, Op.OR, list(items_of(context, values)))


@implements(len)
def length(context: Context, value: Value) -> Value:
    if isinstance(value, Array) and value.shape:
        return count(value.shape[0])
    if (items := value if isinstance(value, str) else members.as_tuple(value)) is not None:
        return len(items)
    if isinstance(value, Record) and hasattr(value.cls, "__len__"):
        return context.call(context.method(value, "__len__"))
    raise CompileError(f"{describe(value)} has no len()")


@implements(range)
def make_range(context: Context, first: Value, stop: Value = None, step: Value = 1, /) -> Range:
    bounds = (0, first, step) if stop is None else (first, stop, step)
    if known_integer(step) == 0:
        raise CompileError("a range's step cannot be zero")
    start_, stop_, step_ = (
        integer_operand(context.builder, bound, int64, "a bound of range") for bound in bounds
    )
    return Range(start_, stop_, step_, count)


def iterable(context: Context, value: Value) -> Range | tuple[Value, ...]:
    """What a `for` loops over: a Range at run time, or a tuple that is unrolled."""
    if isinstance(value, Array) and value.shape:
        return Range(ZERO, value.shape[0], ONE, lambda index: members.get_item(context, value, count(index)))
    if isinstance(value, range):
        return make_range(context, value.start, value.stop, value.step)
    items = value if isinstance(value, Range) else members.as_tuple(value)
    if items is None:
        raise CompileError(
            f"cannot loop over {describe(value)}", fix="loop over a range, an array or a tuple"
        )
    return items


def unrolled(context: Context, value: Value) -> tuple[Value, ...]:
    """The items of a tuple, or of a range with constant bounds."""
    items = iterable(context, value)
    if not isinstance(items, Range):
        return items
    counters = context.call(static_range, *map(count, (items.start, items.stop, items.step)))
    return tuple(items.item(Constant(int64, counter)) for counter in counters)


def _from_zero(context: Context, value: Value) -> Range:
    """The same items, with a counter that runs 0, 1, 2."""
    builder, loop = context.builder, iterable(context, value)
    if not isinstance(loop, Range):
        raise CompileError("a tuple is unrolled, so it cannot be zipped with a range or an array")
    distance = count(builder.binary(Op.SUB, loop.start, loop.stop))
    iterations = operators.unary(
        context, "neg", operators.binary(context, "floordiv", distance, count(loop.step))
    )

    def item(index: Operand) -> Value:
        return loop.item(builder.binary(Op.ADD, builder.binary(Op.MUL, index, loop.step), loop.start))

    return Range(ZERO, convert(builder, iterations, int64), ONE, item)


@implements(enumerate)
def numbered(context: Context, values: Value, start: Value = 0) -> Value:
    if (items := members.as_tuple(values)) is not None:
        return tuple(
            (operators.binary(context, "add", start, number), item) for number, item in enumerate(items)
        )
    loop, first = _from_zero(context, values), integer_operand(context.builder, start, int64, "the start")
    return dataclasses.replace(
        loop, item=lambda i: (count(context.builder.binary(Op.ADD, i, first)), loop.item(i))
    )


@implements(zip)
def zipped(context: Context, *values: Value, strict: bool = False) -> Value:
    tuples = list(map(members.as_tuple, values))
    if all(items is not None for items in tuples):
        return fold(lambda *columns: tuple(zip(*columns, strict=strict)), *tuples)
    if strict:
        raise CompileError("zip(strict=True) takes only tuples", fix="assert that the lengths are equal")
    loops = [_from_zero(context, value) for value in values]
    shortest = functools.reduce(
        functools.partial(context.builder.binary, Op.MIN), (loop.stop for loop in loops)
    )
    return Range(ZERO, shortest, ONE, lambda index: tuple(loop.item(index) for loop in loops))


@implements(reversed)
def backwards(context: Context, values: Value) -> Value:
    if (items := members.as_tuple(values)) is not None:
        return items[::-1]
    loop, minus_one = _from_zero(context, values), Constant(int64, -1)
    return Range(context.builder.binary(Op.SUB, loop.stop, 1), minus_one, minus_one, loop.item)


def text_of(context: Context, parts: list[Value]) -> Text:
    """The values as `str` would give them, one after another."""
    pieces = [""]
    operands: list[Operand] = []
    for part in parts:
        if isinstance(part, tuple):
            listed = [
                piece for item in part for piece in (", ", repr(item) if isinstance(item, str) else item)
            ]
            part = text_of(context, ["(", *listed[1:], ",)" if len(part) == 1 else ")"])
        elif isinstance(part, Number):
            widened = context.builder.convert(
                operand_of(context.builder, part), operators.working_type(part.dtype)
            )
            part = Text(("", ""), (widened,))
        elif is_static(part):
            part = Text((str(part),), ())
        elif not isinstance(part, Text):
            raise CompileError(f"a kernel cannot print {describe(part)}", fix="print its elements or fields")
        pieces[-1] += part.pieces[0]
        pieces += part.pieces[1:]
        operands += part.operands
    return Text(tuple(pieces), tuple(operands))


@implements(print)
def write(context: Context, *values: Value, sep: Value = " ", end: Value = "\n", flush: bool = False) -> None:
    separated = [part for value in values for part in (" " if sep is None else sep, value)]
    text = text_of(context, [*separated[1:], "\n" if end is None else end])
    context.builder.emit(Op.PRINT, *text.operands, text=text.pieces)


@implements(dataclasses.replace)
def replaced(context: Context, record: Value, /, **changes: Value) -> Record:
    if not isinstance(record, Record):
        raise CompileError(f"expected a record, got {describe(record)}")
    for name in changes.keys() - record.fields.keys():
        raise CompileError(f"{record.cls.__name__} has no field {name!r}")
    return Record(record.cls, record.fields | changes)


@implements(isinstance)
def is_instance(context: Context, value: Value, cls: Value) -> Value:
    if cls is tuple or (isinstance(cls, type) and isinstance(value, Record)):
        return issubclass(value.cls if isinstance(value, Record) else type(value), cls)
    if is_static(value) or cls is str or (isinstance(cls, type) and dataclasses.is_dataclass(cls)):
        return fold(isinstance, value, cls)
    raise CompileError(f"isinstance() cannot tell this of {describe(value)}", fix="compare its .dtype")


def _limits(function: Value, context: Context, dtype: Value) -> Value:
    return fold(function, require_dtype(dtype).name)


implements(np.iinfo)(functools.partial(_limits, np.iinfo))
implements(np.finfo)(functools.partial(_limits, np.finfo))
implements(np.dtype)(lambda context, dtype: require_dtype(dtype))
