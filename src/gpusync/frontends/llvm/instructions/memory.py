"""Instructions that touch memory."""

from __future__ import annotations

import re

from gpusync.frontends.llvm import accesses, atomics
from gpusync.frontends.llvm.arithmetic import compare_integers
from gpusync.frontends.llvm.atomics import ORDERS, Ordering
from gpusync.frontends.llvm.calls import synchronization
from gpusync.frontends.llvm.instructions.table import Statement, means
from gpusync.frontends.llvm.tokens import Tokens, name_of
from gpusync.frontends.llvm.types import I1, Type, array, pointer, struct
from gpusync.frontends.llvm.values import Typed
from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.ir.ops import VALID_ORDERS, Op
from gpusync.ir.types import Order

_FENCED_SPACE = re.compile(r'!"amdgpu-(?:synchronize-)?as", !"(\w+)"')


@means("alloca")
def allocate(statement: Statement) -> Typed:
    tokens = statement.tokens
    type_, alignment, space = tokens.type(), None, 0
    while tokens.accept(","):
        if tokens.peek() == "align":
            alignment = tokens.alignment()
        elif tokens.peek() == "addrspace":
            space = tokens.address_space()
        elif (count := statement.typed().one.constant) is not None:
            type_ = array(count, type_)
        else:
            raise Unsupported("a local array whose length is not a constant")
    address = accesses.allocate(statement.code, statement.result, type_, alignment or type_.alignment)
    return address._replace(type=pointer(space))


@means("getelementptr")
def element_pointer(statement: Statement) -> Typed:
    return statement.element_pointer()


def _scope(tokens: Tokens) -> str:
    if not tokens.accept("syncscope"):
        return ""
    tokens.expect("(")
    scope = name_of(tokens.next())
    tokens.expect(")")
    return scope


def _order(tokens: Tokens, op: Op) -> Order:
    if ORDERS.get(tokens.peek()) not in VALID_ORDERS[op]:
        raise tokens.unexpected("an order that suits this instruction")
    return ORDERS[tokens.next()]


def _ordering(tokens: Tokens, op: Op) -> Ordering:
    return atomics.ordering(_scope(tokens), _order(tokens, op))


def _alignment(tokens: Tokens, type_: Type) -> int:
    return (tokens.accept(",") and tokens.alignment()) or type_.alignment


def _access(statement: Statement, words: set[str], op: Op, type_: Type) -> tuple[int, accesses.Strength]:
    """Read the end of a load or a store."""
    tokens = statement.tokens
    if "atomic" not in words:
        return _alignment(tokens, type_), accesses.strength_of(statement.frame.index, "volatile" in words)
    fields, alignment = _ordering(tokens, op), _alignment(tokens, type_)
    if not 0 < type_.size <= min(alignment, accesses.WIDEST):
        raise Unsupported(f"an atomic access to {type_} at an alignment of {alignment}")
    return alignment, fields


@means("load")
def load(statement: Statement) -> Typed:
    tokens = statement.tokens
    words, type_, address = tokens.accept_any(("atomic", "volatile")), tokens.type(), statement.after_comma()
    return accesses.load(address, type_, *_access(statement, words, Op.ATOMIC_LOAD, type_))


@means("store")
def store(statement: Statement) -> None:
    tokens = statement.tokens
    words = tokens.accept_any(("atomic", "volatile"))
    value, address = statement.typed(), statement.after_comma()
    accesses.store(address, value, *_access(statement, words, Op.ATOMIC_STORE, value.type))


@means("atomicrmw")
def update(statement: Statement) -> Typed:
    tokens = statement.tokens
    tokens.accept("volatile")
    operation, address, value = tokens.next(), statement.typed(), statement.after_comma()
    fields = _ordering(tokens, Op.ATOMIC_UPDATE)
    _alignment(tokens, value.type)
    return atomics.update(operation, address, value, fields)


@means("cmpxchg")
def compare_and_swap(statement: Statement) -> Typed:
    tokens = statement.tokens
    tokens.accept_any(("weak", "volatile"))
    address, expected, new = statement.typed(), statement.after_comma(), statement.after_comma()
    scope, success, failure = _scope(tokens), _order(tokens, Op.ATOMIC_CAS), _order(tokens, Op.ATOMIC_LOAD)
    _alignment(tokens, new.type)
    # One instruction serves both outcomes, so it has the orders of both.
    order = Order.ACQ_REL if (success, failure) == (Order.RELEASE, Order.ACQUIRE) else max(success, failure)
    old = atomics.compare_and_swap(address, expected, new, atomics.ordering(scope, order))
    return Typed(struct((old.type, I1), False), [*old.parts, compare_integers("eq", old, expected).one])


@means("fence")
def fence(statement: Statement) -> None:
    fields, index = _ordering(statement.tokens, Op.FENCE), statement.frame.index
    if fields["order"] is Order.RELAXED:
        raise Malformed("a fence must acquire or release")
    # The annotation is one pair of a key and a value, or a list of such pairs.
    annotation = index.metadata(statement.tokens.metadata.get("!mmra", ""))
    pairs = [annotation, *map(index.metadata, re.findall(r"!\d+", annotation))]
    synchronization.fence(
        statement.frame, fields, {space for pair in pairs for space in _FENCED_SPACE.findall(pair)}
    )
