"""The orders, scopes and operations of LLVM's atomics (AMDGPUUsage, "Memory Scopes")."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpusync.frontends.llvm.accesses import moved, pointer_to
from gpusync.frontends.llvm.types import Kind
from gpusync.frontends.llvm.values import (
    HALVES,
    Typed,
    as_float,
    bits_of,
    from_bits,
    from_float,
    gathered,
    leaf_bits,
)
from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.frontends.swapping import update_by_swapping
from gpusync.ir.attributes import AtomicOp
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.types import UNSIGNED, Order, Scope

ORDERS = {
    "unordered": Order.RELAXED,
    "monotonic": Order.RELAXED,
    "acquire": Order.ACQUIRE,
    "release": Order.RELEASE,
    "acq_rel": Order.ACQ_REL,
    "seq_cst": Order.SEQ_CST,
}
_SCOPES = {
    "": Scope.SYSTEM,
    "agent": Scope.DEVICE,
    "cluster": Scope.DEVICE,  # On a chip with no clusters, LLVM takes this for agent scope.
    "workgroup": Scope.BLOCK,
    "wavefront": Scope.WARP,
    "singlethread": Scope.THREAD,
}
_NATIVE = {
    "xchg": AtomicOp.EXCHANGE,
    **{name: AtomicOp(name) for name in ("add", "and", "or", "xor", "min", "max")},
    **{f"{prefix}{name}": AtomicOp(name) for prefix in "uf" for name in ("min", "max")},
    **dict.fromkeys(["sub", "fadd", "fsub"], AtomicOp.ADD),
    "uinc_wrap": AtomicOp.INC,
    "udec_wrap": AtomicOp.DEC,
}
_BY_SWAPPING: dict[str, Callable[[Num, Num], Num]] = {
    "nand": lambda old, value: ~(old & value),
    "usub_cond": lambda old, value: (old >= value).pick(old - value, old),
    "usub_sat": lambda old, value: old - old.min(value),
    "fmin": Num.min,
    "fmax": Num.max,
    "fminimum": lambda old, value: (old.is_nan | value.is_nan).pick(old + value, old.min(value)),
    "fmaximum": lambda old, value: (old.is_nan | value.is_nan).pick(old + value, old.max(value)),
}

Ordering = dict[str, Any]
"""The fields of an atomic instruction, or of a fence."""


def ordering(scope: str, order: Order) -> Ordering:
    name = scope.removesuffix("one-as").removesuffix("-")
    if name not in _SCOPES:
        raise Unsupported(f'the scope "{scope}"')
    return {"order": order, "scope": _SCOPES[name], "is_one_space": name != scope}


def update(operation: str, address: Typed, value: Typed, fields: Ordering) -> Typed:
    """Gives the old value. Each element of a vector is updated on its own."""
    if operation not in _NATIVE and operation not in _BY_SWAPPING:
        raise Malformed(f"`{operation}` is not an atomic operation")
    leaf = value.type.element
    if operation != "xchg":
        value.require(Kind.FLOAT if operation[0] == "f" else Kind.INTEGER)
    if leaf.bits not in UNSIGNED:
        raise Unsupported(f"an atomic update of {value.type}")
    elements = enumerate(value.elements)
    olds = (_update(operation, moved(address, at * leaf.size), each, fields) for at, each in elements)
    return gathered(value.type, (old.parts for old in olds))


def _update(operation: str, address: Typed, value: Typed, fields: Ordering) -> Typed:
    leaf, number = value.type, value.one
    if operation not in _NATIVE or (leaf in HALVES and operation in _BY_SWAPPING):
        return _update_in_loop(_BY_SWAPPING[operation], address, value, fields)
    if operation == "xchg":
        number = leaf_bits(number, leaf).number
    elif operation in ("sub", "fsub"):
        number = number ^ 0x8000 if leaf in HALVES else -number
    elif operation in ("min", "max"):
        number = number.signed
    if leaf in HALVES and operation != "xchg":
        number = number.view(HALVES[leaf])
    where = pointer_to(address, leaf.size)
    old = number.code.compute(
        Op.ATOMIC_UPDATE, number.type, where, number, attribute=_NATIVE[operation], **fields
    )
    if operation == "xchg":
        return from_bits([bits._replace(number=old) for bits in bits_of(value)], leaf)
    return Typed(leaf, [old.view(leaf.held)])


def _update_in_loop(
    combine: Callable[[Num, Num], Num], address: Typed, value: Typed, fields: Ordering
) -> Typed:
    code, leaf = value.one.code, value.type

    def updated(old: Num) -> Num:
        return from_float(combine(as_float(old, leaf), as_float(value.one, leaf)), leaf)

    return Typed(
        leaf, [update_by_swapping(code, pointer_to(address, leaf.size), leaf.held, updated, **fields)]
    )


def compare_and_swap(address: Typed, expected: Typed, new: Typed, fields: Ordering) -> Typed:
    """Gives the old value. A weak swap may fail spuriously, but here it never does."""
    type_ = expected.require(Kind.INTEGER, Kind.POINTER).type
    if new.type is not type_ or type_.kind is Kind.VECTOR or type_.bits not in (*UNSIGNED, 128):
        raise Malformed(f"cannot compare {type_} and swap in {new.type}")
    code, pieces = address.one.code, bits_of(expected)
    operands = (piece.number.value for piece in (*pieces, *bits_of(new)))
    held = [piece.number.type for piece in pieces]
    olds = code.values(Op.ATOMIC_CAS, held, pointer_to(address, type_.size), *operands, **fields)
    return from_bits(
        [bits._replace(number=Num(code, old)) for bits, old in zip(pieces, olds, strict=True)], type_
    )
