"""Arrays that a kernel declares, and vector accesses."""

from __future__ import annotations

import math

from gpusync.frontends.python import arrays, operators
from gpusync.frontends.python.context import Context, fail_if, primitive
from gpusync.frontends.python.promotion import convert
from gpusync.frontends.python.values import (
    Array,
    Number,
    Value,
    describe,
    known_integer,
    require_dtype,
    require_known_integer,
)
from gpusync.ir.attributes import Comparison, FailureKind
from gpusync.ir.ops import Op
from gpusync.ir.program import Value as Operand
from gpusync.ir.program import Variable
from gpusync.ir.source import CompileError
from gpusync.ir.types import Pointer, Space, bool_, int64, uint32, uint64

VECTOR_BYTES = 16
LARGEST = {Space.SHARED: 1 << 20, Space.LOCAL: 1 << 18}
"""The most bytes in one array. A launch also checks shared memory against its device's lower limit."""


def _static_array(
    context: Context, space: Space, shape: Value, dtype_given: Value, counts_as_set: bool = False
) -> Array:
    dtype = require_dtype(dtype_given)
    given = shape if isinstance(shape, tuple) else (shape,)
    lengths = tuple(require_known_integer(length, f"a {space.value} array's length") for length in given)
    size = math.prod(lengths) * dtype.size
    if not lengths or min(lengths) < 1:
        raise CompileError(
            f"a {space.value} array cannot have the shape {lengths}", fix="give it at least one element"
        )
    if size > LARGEST[space]:
        raise CompileError(
            f"this {space.value} array has {size:,} bytes, and the limit is {LARGEST[space]:,}"
        )
    alignment = min(VECTOR_BYTES, 1 << size.bit_length() - 1)
    name = context.assigning or f"{space.value}_array"
    variable = Variable(name, space, size, alignment, dtype.size, lengths, context.builder.span)
    variable.counts_as_set = counts_as_set
    return arrays.declared(context.builder, variable, dtype)


@primitive
def shared_array(context: Context, shape: Value, dtype: Value) -> Value:
    """An array that the block's threads share. It starts as junk, and its shape is a constant."""
    return _static_array(context, Space.SHARED, shape, dtype)


@primitive
def arbitrary_shared_array(context: Context, shape: Value, dtype: Value) -> Value:
    """For the library, a shared array whose initial junk cancels out, so the checker lets it be read."""
    return _static_array(context, Space.SHARED, shape, dtype, counts_as_set=True)


@primitive
def local_array(context: Context, shape: Value, dtype: Value) -> Value:
    """An array of this thread's own. It starts as junk, and its shape is a constant."""
    return _static_array(context, Space.LOCAL, shape, dtype)


@primitive
def dynamic_shared_array(context: Context, dtype: Value) -> Value:
    """The launch's `shared_bytes`, as an array. Every call gives the same memory: slice it to divide it."""
    builder, item = context.builder, require_dtype(dtype)
    name = context.assigning or "dynamic_shared_array"
    size = builder.convert(builder.value(Op.DYNAMIC_SHARED_BYTES, uint32), int64)
    length = builder.binary(Op.SHR, size, item.size.bit_length() - 1)
    variable = Variable(name, Space.SHARED, None, VECTOR_BYTES, item.size, span=builder.span)
    return arrays.declared(builder, variable, item, length)


def require_array(value: Value) -> Array:
    if not isinstance(value, Array):
        raise CompileError(f"expected an array, got {describe(value)}")
    return value


@primitive
def require_index(context: Context, array: Value, index: Value) -> None:
    """For the library, check an index as an access would. A negative constant is out of bounds too."""
    array = require_array(array)
    if (known_integer(index) or 0) < 0:
        raise CompileError(f"a key of {array.name} cannot be negative")
    arrays.position(context, index, array.shape[0], array.name)


@primitive
def is_shared(context: Context, array: Value) -> Value:
    """Whether `array` is in shared memory."""
    pointer = require_array(array).pointer
    if pointer.type != Pointer(Space.GENERIC):
        return pointer.type == Pointer(Space.SHARED)
    return operators.boolean(context.builder.value(Op.IS_SHARED, bool_, pointer))


def vector_address(context: Context, array: Array, index: Value, count: int, *, written: bool) -> Operand:
    """The address of `count` adjacent elements, which the hardware needs aligned to their whole size."""
    builder, size = context.builder, count * array.dtype.size
    if count < 1 or count & count - 1 or size > VECTOR_BYTES:
        fix = f"use a power of two up to {VECTOR_BYTES // array.dtype.size}"
        raise CompileError(f"there is no vector of {count} {array.dtype} values", fix=fix)
    arrays.require_adjacent(context, array, "a vector access")
    arrays.note_use(context, array, written=written, alignment=size)
    pointer = arrays.element(context, array, index)
    if context.traits.checks:
        column = index[-1] if isinstance(index, tuple) else index
        first = arrays.position(context, column, array.shape[-1], array.name)
        arrays.position(
            context, Number(builder.binary(Op.ADD, first, count - 1)), array.shape[-1], array.name
        )
        spare = builder.binary(Op.AND, builder.convert(pointer, uint64), size - 1)
        text = "a vector at index ", f" of {array.name} is not aligned to its {size} bytes"
        fail_if(builder, builder.compare(Comparison.NE, spare, 0), FailureKind.BOUNDS, text, first)
    return pointer


@primitive
def load_vector(context: Context, array: Value, index: Value, count: Value = None) -> Value:
    """A tuple of the `count` elements from `index` on, read in one access. The default is 16 bytes' worth."""
    dtype = require_array(array).dtype
    length = (
        VECTOR_BYTES // dtype.size if count is None else require_known_integer(count, "a vector's length")
    )
    pointer = vector_address(context, array, index, length, written=False)
    return tuple(map(Number, context.builder.values(Op.LOAD, [dtype] * length, pointer)))


@primitive
def store_vector(context: Context, array: Value, index: Value, values: Value) -> None:
    """Write a tuple of up to 16 bytes to the elements from `index` on, in one access."""
    dtype = require_array(array).dtype
    if not isinstance(values, tuple):
        raise CompileError(f"expected a tuple of values, got {describe(values)}")
    pointer = vector_address(context, array, index, len(values), written=True)
    context.builder.emit(Op.STORE, pointer, *(convert(context.builder, value, dtype) for value in values))
