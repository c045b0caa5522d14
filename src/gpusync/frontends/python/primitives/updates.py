"""Atomic updates, of one element or of each element of a vector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gpusync.frontends.python.context import Context, Primitive
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.members import as_tuple
from gpusync.frontends.python.operators import unary
from gpusync.frontends.python.primitives.atomics import (
    atomic_cas,
    atomic_load,
    location,
    on_element,
    on_pair,
    operand_for,
)
from gpusync.frontends.python.primitives.numbers import bitcast
from gpusync.frontends.python.primitives.ordering import is_relaxed, ordered
from gpusync.frontends.python.values import Array, Number, Reference, Value
from gpusync.ir.attributes import AtomicOp
from gpusync.ir.layout import PointerTo
from gpusync.ir.ops import Op
from gpusync.ir.program import Register, vector_add
from gpusync.ir.program import Value as Operand
from gpusync.ir.source import CompileError
from gpusync.ir.types import UNSIGNED, Pointer, Scalar, Space, bfloat16


def _update(name: str, summary: str) -> Callable[..., Any]:
    def rule(
        context: Context,
        array: Value,
        index: Value,
        value: Value,
        order: Value = "seq_cst",
        scope: Value = "system",
    ) -> Value:
        vector = as_tuple(value)
        if name == "exchange" and vector is not None:
            return on_pair(context, Op.ATOMIC_UPDATE, array, index, value, order, scope)
        if name == "exchange" and not (isinstance(array, Array) and array.dtype.bits == 16):
            return on_element(context, Op.ATOMIC_UPDATE, array, index, value, order, scope)
        count = None if vector is None else len(vector)
        pointer, dtype = location(context, Op.ATOMIC_UPDATE, array, index, count)
        if dtype.is_float and name in ("and", "or", "xor"):
            fix = f"use a view as gs.uint{max(dtype.bits, 32)}"
            raise CompileError(f"atomic_{name} needs integers, not {dtype}", fix=fix)
        operands = [operand_for(context, each, dtype) for each in vector or (value,)]
        if name == "sub":
            operands = [unary(context, "neg", Number(each)).operand for each in operands]
        update = AtomicOp("add" if name == "sub" else name)
        old = _update_elements(context, update, pointer, dtype, operands, order, scope)
        return old[0] if vector is None else old

    rule.__name__ = rule.__qualname__ = f"atomic_{name}"
    rule.__doc__ = f"{summary}, and return the old value."
    return Primitive(rule)


atomic_add = _update("add", "Add `value` to `array[index]`")
atomic_sub = _update("sub", "Subtract `value` from `array[index]`")
atomic_min = _update("min", "Keep the smaller of `array[index]` and `value`, a NaN losing to a number")
atomic_max = _update("max", "Keep the larger of `array[index]` and `value`, a NaN losing to a number")
atomic_and = _update("and", "Clear the bits of `array[index]` that `value` lacks")
atomic_or = _update("or", "Set the bits of `value` in `array[index]`")
atomic_xor = _update("xor", "Flip the bits of `value` in `array[index]`")
atomic_exchange = _update("exchange", "Replace `array[index]` with `value`")


def _update_elements(
    context: Context,
    update: AtomicOp,
    start: Operand,
    dtype: Scalar,
    operands: Sequence[Operand],
    order: Value,
    scope: Value,
) -> tuple[Value, ...]:
    """Update adjacent elements in as few instructions as the target allows.

    With an order above relaxed, each element's update is ordered before the next, which no vector instruction
    promises.
    """
    assert isinstance(start.type, Pointer)
    width = len(operands) if update is AtomicOp.ADD and is_relaxed(order) else 1
    while width > 1 and vector_add(start.type.space, dtype, width) not in context.traits.features:
        width //= 2
    old: list[Value] = []
    for first in range(0, len(operands), width):
        pointer, piece = context.builder.offset(start, first * dtype.size), operands[first : first + width]
        if not _has_instruction(context.traits.features, update, dtype, start.type.space):
            cell, bits = Reference(pointer, PointerTo(dtype)), UNSIGNED[dtype.bits]
            old.append(context.call(_by_swapping, update.value, cell, Number(piece[0]), bits, order, scope))
            continue
        results = tuple(Register(dtype) for _ in piece)
        ordered(context, Op.ATOMIC_UPDATE, order, scope, pointer, *piece, results=results, attribute=update)
        old += map(Number, results)
    return tuple(old)


def _has_instruction(features: frozenset[str], update: AtomicOp, dtype: Scalar, space: Space) -> bool:
    if update is AtomicOp.EXCHANGE:
        return "atomic.half_exchange" in features
    if update is AtomicOp.ADD:
        return dtype is not bfloat16 or "atomic.bfloat16_add" in features
    if dtype.is_float:
        return "atomic.float_min_max" in features
    # A generic address may be a peer block's, for which ptxas 13.0 makes the 64-bit forms a load and a store.
    return not (dtype.bits == 64 and space is Space.GENERIC and "cluster.ranks" in features)


@function
def _by_swapping(name: str, cell: Any, value: Any, bits: Any, order: Any, scope: Any) -> Any:
    """An update as a compare-and-swap loop, for targets that have no instruction for it."""
    old = atomic_load(cell, 0, "relaxed", scope)
    while True:
        if name == "add":
            new = old + value
        elif name == "exchange":
            new = value
        elif name in ("and", "or", "xor"):
            new = old & value if name == "and" else old | value if name == "or" else old ^ value
        else:
            new = value if old != old or (value < old if name == "min" else value > old) else old
        # Written even when unchanged, so that it releases as any update does.
        found = atomic_cas(cell, 0, old, new, order, scope)
        if bitcast(found, bits) == bitcast(old, bits):
            return old
        old = found
