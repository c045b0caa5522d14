"""Fences, and the orders and scopes that they share with atomics."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, TypeVar

from gpusync.frontends.python.context import Context, primitive
from gpusync.frontends.python.promotion import integer_operand
from gpusync.frontends.python.values import Number, Value, describe, known_integer
from gpusync.ir.ops import VALID_ORDERS, Op
from gpusync.ir.program import Block, Constant
from gpusync.ir.program import Value as Operand
from gpusync.ir.source import CompileError
from gpusync.ir.types import Order, Scope, Space, int64

E = TypeVar("E", bound=IntEnum)

FENCE_SPACES = {space.value: space for space in (Space.GENERIC, Space.SHARED, Space.GLOBAL)}
NOUNS = {Op.ATOMIC_LOAD: "a load", Op.ATOMIC_STORE: "a store"}


def _one_of(names: Sequence[str]) -> str:
    *others, last = (f'"{name.lower()}"' for name in names)
    return f"use {', '.join(others)} or {last}"


def _for_each(
    context: Context, given: Value, valid: Sequence[E], user: str, emit: Callable[[E], None]
) -> None:
    """Emit code for a constant order or scope, or for each that a run-time one may be."""
    builder, enumeration = context.builder, type(valid[0])
    noun, fix = enumeration.__name__.lower(), _one_of([choice.name for choice in valid])
    if isinstance(given, Number) and known_integer(given) is None:
        blocks, after = [Block() for _ in valid], Block()
        cases = (Constant(int64, int(choice)) for choice in valid[:-1])
        # The strongest is the default, so that an invalid value does no harm.
        builder.emit(
            Op.SWITCH, integer_operand(builder, given, int64, f"the {noun}"), *cases, targets=tuple(blocks)
        )
        for choice, block in zip(valid, blocks, strict=True):
            builder.start(block)
            emit(choice)
            builder.jump(after)
        builder.start(after)
        return
    if isinstance(given, Order | Scope) and not isinstance(given, enumeration):
        raise CompileError(
            f"{type(given).__name__}.{given.name} is not a valid {noun}",
            fix="the order comes before the scope",
        )
    if enumeration is Scope and type(given) in (int, bool):
        # To clang and libcu++, 0 is the widest scope. To `Scope` it is the narrowest.
        raise CompileError(
            f"the number {given} is not a valid scope, since compilers number scopes differently", fix=fix
        )
    key = given if isinstance(given, str) else known_integer(given)
    choice_named = next((choice for choice in enumeration if key in (choice, choice.name.lower())), None)
    if choice_named is None:
        raise CompileError(f"{describe(given)} is not a valid {noun}", fix=fix)
    if choice_named not in valid:
        raise CompileError(f'{user} cannot have {noun} "{choice_named.name.lower()}"', fix=fix)
    emit(choice_named)


def is_relaxed(order: Value) -> bool:
    """Whether the order is known to be relaxed at compile time."""
    return order == "relaxed" if isinstance(order, str) else known_integer(order) == Order.RELAXED


def ordered(context: Context, op: Op, order: Value, scope: Value, *operands: Operand, **fields: Any) -> None:
    def with_order(order: Order) -> None:
        def with_scope(scope: Scope) -> None:
            if op is not Op.FENCE or order is not Order.RELAXED:
                context.builder.emit(op, *operands, order=order, scope=scope, **fields)

        _for_each(context, scope, tuple(Scope), "", with_scope)

    _for_each(context, order, VALID_ORDERS[op], NOUNS.get(op, ""), with_order)


@primitive
def fence(context: Context, order: Value = "seq_cst", scope: Value = "system", space: str = "all") -> None:
    """Order this thread's accesses to `space` as seen from `scope`. Waits for no other thread."""
    if not isinstance(space, str) or space not in FENCE_SPACES:
        raise CompileError(f"{describe(space)} is not a valid space", fix=_one_of(list(FENCE_SPACES)))
    ordered(context, Op.FENCE, order, scope, space=FENCE_SPACES[space])


@primitive
def memory_fence(context: Context) -> None:
    """Wait until all of this thread's accesses are complete, so that `clock` measures only what follows."""
    context.builder.emit(Op.MEMORY_FENCE)
