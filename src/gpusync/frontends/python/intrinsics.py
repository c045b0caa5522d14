"""Private primitives, for the library and for gpusync's own code on the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from gpusync.frontends.python.context import Context, primitive
from gpusync.frontends.python.promotion import integer_operand, number_type, operand_of
from gpusync.frontends.python.values import (
    Array,
    Number,
    Reference,
    Value,
    is_static,
    known_integer,
    require_dtype,
)
from gpusync.ir import layout, types
from gpusync.ir.ops import Op
from gpusync.ir.program import Value as Operand
from gpusync.ir.source import CompileError

# Casts whose results mypy takes for Python numbers.
IntegerCast = Callable[[Any], int]
i8, i16, i32, i64 = (cast(IntegerCast, dtype) for dtype in types.SIGNED.values())
u8, u16, u32, u64 = (cast(IntegerCast, dtype) for dtype in types.UNSIGNED.values())
f32, f64 = (cast(Callable[[Any], float], dtype) for dtype in (types.float32, types.float64))


@primitive
def has(context: Context, feature: str) -> Value:
    """Whether the target has a feature of `Traits`."""
    return feature in context.traits.features


@primitive
def static_assert(context: Context, condition: Value, message: str, fix: str | None = None) -> None:
    """Refuse the user's call at compile time unless `condition` holds."""
    if not known_integer(condition):
        raise CompileError(message, fix=fix)


@primitive
def is_constant(context: Context, value: Value) -> Value:
    """Whether `value` is known at compile time."""
    return is_static(value) or known_integer(value) is not None


@primitive
def dtype_of(context: Context, value: Value) -> Value:
    """A number's dtype; for a Python number, the one that it is held in."""
    return number_type(value).dtype


@primitive
def size_of(context: Context, struct: Value) -> Value:
    return struct.layout().size


@primitive
def instruction(context: Context, op: Op, result: Value, *operands: Value, **fields: Value) -> Value:
    """Emit one IR instruction. `result` is the dtype or `ir.layout` type of its result, or None."""
    builder = context.builder
    flat = [_operand(context, operand) for operand in operands]
    if result is None:
        builder.emit(op, *flat, **fields)
        return None
    item = layout.item_of(result) or require_dtype(result)
    return held(builder.value(op, layout.register_type(item), *flat, **fields), item)


@primitive
def call(context: Context, address: Value, result: Value, *arguments: Value) -> Value:
    """Call the C function at `address`. `result` is its type, or None."""
    if not isinstance(address, Reference):
        address = pointer_at(context, layout.PointerTo(types.uint8), address)
    return context.call(instruction, Op.CALL_ADDRESS, result, address, *arguments)


def pointer_at(context: Context, item: Any, address: Value) -> Reference:
    integer = integer_operand(context.builder, address, types.uint64, "an address")
    return Reference(context.builder.convert(integer, layout.RAW), item)


@primitive
def address_of(context: Context, value: Value) -> Value:
    """The uint64 address of an array's first element, or of a helper whose parameters are all annotated."""
    builder = context.builder
    if isinstance(value, Array | Reference):
        pointer = builder.convert(value.pointer, layout.RAW)
    else:
        pointer = builder.value(Op.ADDRESS_OF, layout.RAW, callee=context.host_function(value))
    return Number(builder.convert(pointer, types.uint64))


def held(operand: Operand, item: layout.Item) -> Value:
    """A register that holds an `ir.layout` item, as a value."""
    return Number(operand) if isinstance(item, types.Scalar) else Reference(operand, item)


def _operand(context: Context, value: Value) -> Operand:
    if isinstance(value, Array | Reference):
        return value.pointer
    return operand_of(context.builder, value)
