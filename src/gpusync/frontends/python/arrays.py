"""Indexing and views of n-dimensional strided arrays."""

from __future__ import annotations

import functools
from dataclasses import replace

from gpusync.frontends.python import prelude
from gpusync.frontends.python.context import Context, fail_if, primitive
from gpusync.frontends.python.promotion import convert, integer_operand, number_type
from gpusync.frontends.python.values import (
    Array,
    Number,
    Origin,
    Partial,
    Value,
    count,
    describe,
    known_integer,
    require_dtype,
)
from gpusync.ir.attributes import Comparison, FailureKind
from gpusync.ir.builder import Builder
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant, Variable
from gpusync.ir.program import Value as Operand
from gpusync.ir.source import CompileError
from gpusync.ir.types import Scalar, Space, bool_, int64, uint64


def contiguous_array(
    builder: Builder, pointer: Operand, dtype: Scalar, shape: tuple[Operand, ...], origins: frozenset[Origin]
) -> Array:
    strides: list[Operand] = [Constant(int64, dtype.size)]
    for length in reversed(shape):
        strides.insert(0, builder.binary(Op.MUL, length, strides[0]))
    return Array(pointer, dtype, shape, tuple(strides[1:]), True, origins)


def declared(builder: Builder, variable: Variable, dtype: Scalar, *shape: Operand) -> Array:
    """A variable as an array, by default of the variable's own shape."""
    origins = frozenset([Origin(variable.name, variable.space, variable.span if variable.size else None)])
    shape = shape or tuple(Constant(int64, length) for length in variable.shape)
    return contiguous_array(builder, builder.address_of(variable), dtype, shape, origins)


def subscript(context: Context, array: Array, index: Value) -> Array:
    """The view that `index` selects. An element is a view with no axes."""
    builder = context.builder
    indices = index if isinstance(index, tuple) else (index,)
    if len(indices) > len(array.shape):
        raise CompileError(f"{array.name} is {describe(array)}, but has {len(indices)} indices here")
    shape: list[Operand] = []
    strides: list[Operand] = []
    pointer, contiguous = array.pointer, array.contiguous
    for axis, item in enumerate(indices):
        if isinstance(item, slice):
            first, length, step = _slice(context, item, array.shape[axis])
            contiguous &= not shape and step == Constant(int64, 1)
            shape.append(length)
            strides.append(builder.binary(Op.MUL, array.strides[axis], step))
        else:
            contiguous &= not shape
            first = position(context, item, array.shape[axis], _axis_name(array, axis))
        pointer = builder.offset(pointer, builder.binary(Op.MUL, first, array.strides[axis]))
    rest = slice(len(indices), None)
    shape += array.shape[rest]
    strides += array.strides[rest]
    return Array(pointer, array.dtype, tuple(shape), tuple(strides), contiguous, array.origins)


def _axis_name(array: Array, axis: int) -> str:
    return array.name if len(array.shape) == 1 else f"axis {axis} of {array.name}"


def position(context: Context, index: Value, length: Operand, name: str) -> Operand:
    """An index as an int64 offset from the start. A target that checks also tests it against `length`."""
    builder = context.builder
    if isinstance(index, bool | Number) and number_type(index).dtype is bool_:
        raise CompileError("a bool cannot be an index: NumPy would take it for a mask", fix="write int(...)")
    given = place = integer_operand(builder, index, int64, "an index")
    if isinstance(given, Constant) and given.value < 0 and number_type(index).dtype.is_signed:
        place = builder.binary(Op.ADD, length, given)
    outside = builder.compare(Comparison.GE, builder.convert(place, uint64), builder.convert(length, uint64))
    if context.traits.checks or isinstance(outside, Constant):
        text = "index ", f" is out of bounds for {name}, of size ", ""
        fail_if(builder, outside, FailureKind.BOUNDS, text, given, length)
    return place


def _slice(context: Context, item: slice, length: Operand) -> tuple[Operand, Operand, Operand]:
    builder = context.builder
    start, stop, step = (
        None if part is None else count(integer_operand(builder, part, int64, "a slice's bound"))
        for part in (item.start, item.stop, 1 if item.step is None else item.step)
    )
    require(
        context,
        builder.compare(Comparison.EQ, convert(builder, step, int64), 0),
        "a slice's step cannot be zero",
    )
    first, size = context.call(prelude.slice_extent, start, stop, step, count(length))
    return convert(builder, first, int64), convert(builder, size, int64), convert(builder, step, int64)


def require(context: Context, violated: Operand, message: str, fix: str | None = None) -> None:
    """Refuse at compile time where that is possible, and otherwise at run time, on every target."""
    if violated == Constant(bool_, 1):
        raise CompileError(message, fix=fix)
    fail_if(context.builder, violated, FailureKind.VALUE, (message,))


def element(context: Context, array: Array, index: Value) -> Operand:
    """The address of one element."""
    view = subscript(context, array, index)
    if view.shape:
        fix = "give an integer for each axis; to fill a row or a slice, write a loop"
        raise CompileError(f"this selects {describe(view)}, not one element", fix=fix)
    return view.pointer


def note_use(context: Context, array: Array, *, written: bool = False, alignment: int = 1) -> None:
    """Record what a launch must require of the arguments that `array` may be a view of."""
    for origin in array.origins:
        if origin.space is Space.GLOBAL:
            use = context.arrays[origin.name]
            use.alignment = max(use.alignment, alignment)
            if written and use.written is None:
                use.written = context.builder.span


def require_adjacent(context: Context, array: Array, what: str) -> None:
    if not array.shape:
        raise CompileError(f"{what} needs an array with at least one axis")
    gaps = context.builder.compare(Comparison.NE, array.strides[-1], array.dtype.size)
    require(context, gaps, f"{what} needs the last axis of {array.name} to be contiguous", "pass a copy")


def size(builder: Builder, shape: tuple[Operand, ...]) -> Operand:
    return functools.reduce(functools.partial(builder.binary, Op.MUL), shape or (Constant(int64, 1),))


@primitive
def view(context: Context, array: Array, dtype: Value) -> Array:
    builder = context.builder
    new, old = require_dtype(dtype), array.dtype
    if new.size == old.size:
        return replace(array, dtype=new)
    require_adjacent(context, array, "a view with another item size")
    row = builder.binary(Op.MUL, array.shape[-1], old.size)
    if new.size > old.size:
        note_use(context, array, alignment=new.size)
        ragged = builder.compare(Comparison.NE, builder.binary(Op.AND, row, new.size - 1), 0)
        require(context, ragged, f"the last axis of {array.name} does not divide into whole {new} items")
        if context.traits.checks:
            bits = builder.convert(builder.convert(array.pointer, uint64), int64)
            for stride in array.strides[:-1]:
                bits = builder.binary(Op.OR, bits, stride)
            misaligned = builder.compare(Comparison.NE, builder.binary(Op.AND, bits, new.size - 1), 0)
            require(context, misaligned, f"this view of {array.name} is not aligned for {new}")
    length = builder.binary(Op.SHR, row, new.size.bit_length() - 1)
    strides = (*array.strides[:-1], Constant(int64, new.size))
    return replace(array, dtype=new, shape=(*array.shape[:-1], length), strides=strides)


@primitive
def reshape(context: Context, array: Array, *lengths: Value) -> Array:
    builder = context.builder
    if not array.contiguous:
        raise CompileError(f"{array.name} is not contiguous here, so reshaping it would copy it")
    given = lengths[0] if len(lengths) == 1 and isinstance(lengths[0], tuple) else lengths
    shape = [integer_operand(builder, length, int64, "a length") for length in given]
    total = size(builder, array.shape)
    if -1 in (known := list(map(known_integer, shape))):
        free = known.index(-1)
        others = size(builder, (*shape[:free], *shape[free + 1 :]))
        shape[free] = builder.binary(Op.DIV, total, builder.binary(Op.MAX, others, 1))
    wrong = builder.compare(Comparison.NE, size(builder, tuple(shape)), total)
    for length in shape:
        wrong = builder.binary(Op.OR, wrong, builder.compare(Comparison.LT, length, 0))
    require(context, wrong, f"this shape does not hold the elements of {array.name}")
    return contiguous_array(builder, array.pointer, array.dtype, tuple(shape), array.origins)


def attribute(context: Context, array: Array, name: str) -> Value:
    match name:
        case "shape" | "strides":
            return tuple(map(count, getattr(array, name)))
        case "ndim":
            return len(array.shape)
        case "size":
            return count(size(context.builder, array.shape))
        case "dtype":
            return array.dtype
        case "itemsize":
            return array.dtype.size
        case "T":
            return replace(array, shape=array.shape[::-1], strides=array.strides[::-1], contiguous=False)
        case "view" | "reshape":
            return Partial(view if name == "view" else reshape, (array,))
    fix = "arrays in kernels have shape, strides, ndim, size, dtype, itemsize, T, view and reshape"
    raise CompileError(f"an array has no {name!r} in a kernel", fix=fix)
