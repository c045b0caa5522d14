"""Atomic loads, stores and compare-and-swaps, which only move or compare bits."""

from __future__ import annotations

from gpusync.frontends.python import members
from gpusync.frontends.python.context import Context, fail_if, primitive
from gpusync.frontends.python.primitives.memory import require_array, vector_address
from gpusync.frontends.python.primitives.ordering import ordered
from gpusync.frontends.python.promotion import convert, number_type
from gpusync.frontends.python.values import Array, Number, Value, describe, require_known_integer
from gpusync.ir.attributes import AtomicOp, Comparison, FailureKind
from gpusync.ir.ops import Op
from gpusync.ir.program import Register
from gpusync.ir.program import Value as Operand
from gpusync.ir.source import CompileError
from gpusync.ir.types import UNSIGNED, Scalar, Space, bool_, uint64

_NEEDS_FOR_PAIRS = {
    Op.ATOMIC_LOAD: ("atomic.pair", "load", "an NVIDIA GPU"),
    Op.ATOMIC_STORE: ("atomic.pair", "store", "an NVIDIA GPU"),
    Op.ATOMIC_UPDATE: ("atomic.pair_swap", "exchange", "sm_90 or later"),
    Op.ATOMIC_CAS: ("atomic.pair_swap", "compare-and-swap", "sm_90 or later"),
}


def location(
    context: Context, op: Op, array: Value, index: Value, count: int | None = None
) -> tuple[Operand, Scalar]:
    """The address and the dtype of an element, or of a vector of `count` elements."""
    written = op is not Op.ATOMIC_LOAD
    if count is None:
        pointer, dtype = members.place(context, array, index, written=written)
    else:
        first = _first_element(context, require_array(array), index, count)
        pointer, dtype = vector_address(context, array, first, count, written=written), array.dtype
    if not isinstance(dtype, Scalar):
        raise CompileError(f"there are no atomics on {describe(dtype)}")
    if op in (Op.ATOMIC_UPDATE, Op.ATOMIC_CAS) and dtype.bits < (16 if dtype.is_float else 32):
        fix = "use an array of 32- or 64-bit numbers or of 16-bit floats, or a view as one"
        raise CompileError(f"there are no atomics on {describe(dtype)} but loads and stores", fix=fix)
    if isinstance(array, Array) and any(origin.space is Space.LOCAL for origin in array.origins):
        raise CompileError(f"no other thread can see the local array {array.name}", fix="use a plain access")
    return pointer, dtype


def _first_element(context: Context, array: Array, index: Value, count: int) -> Value:
    """An index that leaves out the last axis names a row, which must be the whole vector."""
    indices = index if isinstance(index, tuple) else (index,)
    if len(indices) != len(array.shape) - 1:
        return index
    if context.traits.checks:
        differs = context.builder.compare(Comparison.NE, array.shape[-1], count)
        text = f"a row of {array.name} has ", f" elements, and this vector has {count}"
        fail_if(context.builder, differs, FailureKind.BOUNDS, text, array.shape[-1])
    return (*indices, 0)


def operand_for(context: Context, value: Value, dtype: Scalar) -> Operand:
    if number_type(value).dtype.is_float and not dtype.is_float:
        raise CompileError(
            f"the array holds {dtype}, and this value is a float", fix=f"convert it with gs.{dtype}(...)"
        )
    return convert(context.builder, value, dtype, wrap=isinstance(value, int) and -dtype.max <= value < 0)


def on_element(context: Context, op: Op, array: Value, index: Value, *arguments: Value) -> Value:
    """`arguments` are the values, and then the order and the scope. An ATOMIC_UPDATE is an exchange."""
    pointer, dtype = location(context, op, array, index)
    bits = dtype if dtype.is_integer else UNSIGNED[8 * dtype.size]
    old = _on_bits(context, op, pointer, dtype, (Register(bits),), *arguments)
    return old[0] if old else None


def on_pair(context: Context, op: Op, array: Value, index: Value, *arguments: Value) -> Value:
    """As `on_element`, where each value is a pair of 64-bit elements that is accessed as one."""
    *values, order, scope = arguments
    dtype, pairs = require_array(array).dtype, [members.as_tuple(value) or (value,) for value in values]
    feature, name, chips = _NEEDS_FOR_PAIRS[op]
    if dtype.bits != 64 or any(len(pair) != 2 for pair in pairs):
        raise CompileError(
            f"an atomic {name} takes one element, or a pair of 64-bit elements",
            fix="give each value as a pair, and pack narrower elements into a view as gs.uint64",
        )
    if feature not in context.traits.features:
        raise CompileError(
            f"this target has no 128-bit atomic {name}, which needs {chips} and a driver from CUDA 12.4 on",
            fix="pack both parts into one 64-bit element, or guard them with a gs.Mutex",
        )
    pointer, _ = location(context, op, array, index, 2)
    halves = (half for pair in pairs for half in pair)
    old = _on_bits(context, op, pointer, dtype, (Register(uint64), Register(uint64)), *halves, order, scope)
    return old or None


def _on_bits(
    context: Context, op: Op, pointer: Operand, dtype: Scalar, old: tuple[Register, ...], *arguments: Value
) -> tuple[Number, ...]:
    """Access elements of `dtype` as the integers that `old` can hold."""
    *values, order, scope = arguments
    cast = context.builder.convert if dtype is bool_ else context.builder.bitcast
    bits = old[0].type
    assert isinstance(bits, Scalar)
    operands = [cast(operand_for(context, value, dtype), bits) for value in values]
    results = () if op is Op.ATOMIC_STORE else old
    update = AtomicOp.EXCHANGE if op is Op.ATOMIC_UPDATE else None
    ordered(context, op, order, scope, pointer, *operands, results=results, attribute=update)
    return tuple(Number(cast(result, dtype)) for result in results)


def _on_either(context: Context, op: Op, array: Value, index: Value, *arguments: Value) -> Value:
    is_pair = any(members.as_tuple(value) is not None for value in arguments[:-2])
    return (on_pair if is_pair else on_element)(context, op, array, index, *arguments)


@primitive
def atomic_load(
    context: Context,
    array: Value,
    index: Value,
    order: Value = "seq_cst",
    scope: Value = "system",
    count: Value = None,
) -> Value:
    """Read `array[index]`. A seq_cst load only acquires: it is no fence.

    With `count=2` it reads a pair of 64-bit elements as one.
    """
    if count is None:
        return on_element(context, Op.ATOMIC_LOAD, array, index, order, scope)
    if require_known_integer(count, "an atomic load's count") != 2:
        raise CompileError("an atomic load's count can only be 2", fix="leave it out, to load one element")
    return on_pair(context, Op.ATOMIC_LOAD, array, index, order, scope)


@primitive
def atomic_store(
    context: Context,
    array: Value,
    index: Value,
    value: Value,
    order: Value = "seq_cst",
    scope: Value = "system",
) -> None:
    """Write `array[index]`. A seq_cst store only releases: it is no fence."""
    _on_either(context, Op.ATOMIC_STORE, array, index, value, order, scope)


@primitive
def atomic_cas(
    context: Context,
    array: Value,
    index: Value,
    expected: Value,
    value: Value,
    order: Value = "seq_cst",
    scope: Value = "system",
) -> Value:
    """Write `value` if the element has the bits of `expected`, and return the old value.

    A swap that fails has only the acquire half of its order.
    """
    return _on_either(context, Op.ATOMIC_CAS, array, index, expected, value, order, scope)
