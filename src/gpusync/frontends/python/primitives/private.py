"""Primitives on arrays and arguments that only the library calls."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace

from gpusync.frontends.addresses import in_block
from gpusync.frontends.python import arrays
from gpusync.frontends.python.context import Context, fail_if, primitive
from gpusync.frontends.python.frame import Manager
from gpusync.frontends.python.primitives.atomics import location
from gpusync.frontends.python.primitives.memory import require_array
from gpusync.frontends.python.primitives.ordering import ordered
from gpusync.frontends.python.values import Array, Number, Text, Value, known_integer, require_dtype
from gpusync.ir.attributes import AtomicOp, Comparison, FailureKind
from gpusync.ir.builder import Builder
from gpusync.ir.layout import RAW
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant, Variable
from gpusync.ir.program import Value as Operand
from gpusync.ir.source import CompileError
from gpusync.ir.types import Space, uint64


@primitive
def require(context: Context, condition: Value, message: str | Text, fix: str | None = None) -> None:
    """Refuse the user's call unless `condition` holds: at compile time, or else where the target checks."""
    builder, known = context.builder, known_integer(condition)
    text = message if isinstance(message, Text) else Text((message,), ())
    if known == 0:
        values = [*(str(known_integer(value)) for value in text.operands), ""]
        raise CompileError("".join(map(operator.add, text.pieces, values)), fix=fix)
    if known is None and context.traits.checks:
        violated = builder.compare(Comparison.EQ, condition.operand, 0)
        fail_if(builder, violated, FailureKind.VALUE, text.pieces, *text.operands)


@primitive
def has_checks(context: Context) -> Value:
    """Whether the target checks, as the CPU and the checker do."""
    return context.traits.checks


@primitive
def unnested(context: Context, array: Array, message: str, fix: str) -> Value:
    """A context manager that is a compile error if it is nested in another for the same array."""

    def run(block: Callable[[Value], None]) -> None:
        outer = context.entered
        if not outer.isdisjoint(array.origins):
            raise CompileError(message, fix=fix)
        context.entered = outer | array.origins
        try:
            block(None)
        finally:
            context.entered = outer

    return Manager(run)


@primitive
def reserving(context: Context, array: Array, entered: Value, message: str) -> Value:
    """A context manager that gives `entered`, and reserves a contiguous array until its block ends.

    Where the target checks, it fails if an enclosing one has reserved any of the same bytes.
    """

    def run(block: Callable[[Value], None]) -> None:
        builder, outer = context.builder, context.reserved
        for owner, other in outer if context.traits.checks else ():
            if owner is builder and not other.origins.isdisjoint(array.origins):
                fail_if(builder, _overlap(builder, array, other), FailureKind.VALUE, (message,))
        context.reserved = *outer, (builder, array)
        try:
            block(entered)
        finally:
            context.reserved = outer

    return Manager(run, runs_once=True)


def _overlap(builder: Builder, *pair: Array) -> Operand:
    starts = [builder.convert(builder.convert(each.pointer, RAW), uint64) for each in pair]
    sizes = (builder.binary(Op.MUL, builder.convert(each.shape[0], uint64), each.dtype.size) for each in pair)
    ends = [builder.binary(Op.ADD, start, size) for start, size in zip(starts, sizes, strict=True)]
    return builder.compare(Comparison.LT, builder.binary(Op.MAX, *starts), builder.binary(Op.MIN, *ends))


@primitive
def is_reserved(context: Context, array: Array) -> Value:
    """Whether this is compiled within a `reserving` block for a view of the same memory."""
    return any(not other.origins.isdisjoint(array.origins) for _, other in context.reserved)


@primitive
def is_argument(context: Context, array: Array) -> Value:
    """Whether an array starts where an argument of the kernel does, and so at one place in all threads."""
    function = context.builder.function
    return function is context.kernel and array.pointer in function.parameters


@primitive
def block_singleton(context: Context, set_up: Value, name: str, length: int, dtype: Value) -> Value:
    """A shared array that the kernel has only one of. The whole block calls `set_up` on it at the start."""
    item = require_dtype(dtype)
    if set_up not in context.singletons:
        variable = Variable(name, Space.SHARED, length * item.size, item.size, item.size, (length,))
        context.singletons[set_up] = variable, item
    return arrays.declared(context.builder, *context.singletons[set_up])


@primitive
def position_in(context: Context, array: Array, index: Value) -> Value:
    """An index as `array[index]` takes it: from the start, and checked."""
    return Number(arrays.position(context, index, array.shape[0], array.name))


@primitive
def atomic_reduce(
    context: Context, array: Array, index: Value, value: int, order: Value, scope: Value
) -> None:
    """An `atomic_add` that reads nothing back, so that no later fence can acquire through it."""
    pointer, dtype = location(context, Op.ATOMIC_UPDATE, array, index)
    ordered(context, Op.ATOMIC_UPDATE, order, scope, pointer, Constant(dtype, value), attribute=AtomicOp.ADD)


@primitive
def in_peer_block(context: Context, array: Value, rank: Value) -> Value:
    """The same view of shared memory in the cluster's block of that rank."""
    builder, features, origins = context.builder, context.traits.features, require_array(array).origins
    if any(origin.space in (Space.GLOBAL, Space.LOCAL) for origin in origins):
        fix = "pass a `shared_array` or a `dynamic_shared_array`, or a view of one"
        raise CompileError(f"{array.name} is not in shared memory, so no other block has a copy", fix=fix)
    if "cluster.ranks" in features:
        pointer = builder.value(Op.MAP_SHARED, RAW, builder.convert(array.pointer, RAW), rank.operand)
        anywhere = frozenset(origin._replace(space=Space.GENERIC) for origin in origins)
        return replace(array, pointer=pointer, origins=anywhere)
    if "cluster" not in features:
        return array
    with Code.continuing(builder, {}) as code:
        moved = in_block(array.pointer, Num(code, rank.operand))
    return replace(array, pointer=moved)
