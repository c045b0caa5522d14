"""Atomic updates and fences (PTX ISA 9.7.13.4 to 9.7.13.6)."""

from __future__ import annotations

from typing import Any

from gpusync.frontends.addresses import SHARED_SPACES
from gpusync.frontends.formats import F32
from gpusync.frontends.ptx.forms import Form, means
from gpusync.frontends.ptx.instructions.floats import format_of
from gpusync.frontends.ptx.instructions.memory import ORDERS, SCOPE, SCOPES, SHARED, SPACES
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.syntax import SINK, Operand
from gpusync.frontends.ptx.variables import VECTORS
from gpusync.frontends.rounding import NATIVE_HALVES, flush, narrow, widen
from gpusync.frontends.swapping import update_by_swapping
from gpusync.ir.attributes import AccessKind, AtomicOp, ProxyFence
from gpusync.ir.numbers import Num, join_each
from gpusync.ir.ops import Op
from gpusync.ir.program import Value
from gpusync.ir.types import Order, Pointer, Scope, Space, bool_, uint32

UPDATES = {
    **{name: AtomicOp(name) for name in ("add", "min", "max", "and", "or", "xor", "inc", "dec")},
    "exch": AtomicOp.EXCHANGE,
}
_WHERE = f"{{{SCOPE}}} {{global|{SHARED}}} {{L2::cache_hint}}"
_ATOM, _RED = f"atom {{{'|'.join(ORDERS)}}} {_WHERE}", f"red {{relaxed|release}} {_WHERE}"
OPERATIONS = (
    "and|or|xor b32|b64",
    "add u32|s32|u64|f32|f64",
    "min|max u32|s32|u64|s64",
    "inc|dec u32",
    "add noftz f16|f16x2|bf16|bf16x2",
    "add v2|v4 f32",
    "add|min|max noftz v2|v4|v8 f16|bf16",
    "add|min|max noftz v2|v4 f16x2|bf16x2",
)


@means(*(f"{_ATOM} {operation}" for operation in (*OPERATIONS, "exch b32|b64")))
def atom(op: Operation, d: Operand, a: Operand, b: Operand, cache_policy: Operand | None = None) -> None:
    old = update(op, _target(op, a), b, returns=True)
    if d != SINK:
        values = join_each(old, op.form.type.elements)
        op.write_all(op.vector(d, len(values)), values, op.form.type)


@means(*(f"{_RED} {operation}" for operation in OPERATIONS))
def red(op: Operation, a: Operand, b: Operand, cache_policy: Operand | None = None) -> None:
    update(op, _target(op, a), b, returns=False)


def _target(op: Operation, a: Operand) -> Value:
    return op.pointer(a, op.form.choose(VECTORS, 1) * op.form.type.size, op.form.which(SPACES))


def _ordering(form: Form) -> dict[str, Any]:
    scope = form.choose(SCOPES, Scope.SYSTEM if form.mnemonic == "multimem" else Scope.DEVICE)
    return {"order": form.choose(ORDERS, Order.RELAXED), "scope": scope}


def update(op: Operation, start: Value, b: Operand, returns: bool) -> list[Num]:
    """Each element of a vector or a packed type is updated on its own."""
    form, type_ = op.form, op.form.type
    values = [x for source in op.vector(b, form.choose(VECTORS, 1)) for x in op.elements(source, type_)]
    apply = _update_element if "add" in form or not type_.format else _keep_extreme
    pointers = [op.code.offset(start, position * type_.scalar.size) for position in range(len(values))]
    return [apply(op, pointer, value, returns) for pointer, value in zip(pointers, values, strict=True)]


def _update_element(op: Operation, pointer: Value, value: Num, returns: bool) -> Num:
    code, format_ = op.code, op.form.type.format
    if format_ == F32:
        value = _is_global(op, pointer).pick(flush(value, F32), value)
    elif format_ in NATIVE_HALVES:
        value = value.view(NATIVE_HALVES[format_])
    fields = {"attribute": UPDATES[op.form.which(UPDATES)], **_ordering(op.form)}
    if not returns:
        code.do(Op.ATOMIC_UPDATE, pointer, value, **fields)
        return value
    old = code.compute(Op.ATOMIC_UPDATE, value.type, pointer, value, **fields)
    if format_ == F32:
        _correct_sum(op, pointer, old, value)
    return old


def _is_global(op: Operation, pointer: Value) -> Num:
    if pointer.type == Pointer(Space.GENERIC):
        return ~op.code.compute(Op.IS_SHARED, bool_, pointer)
    return op.code.constant(bool_, pointer.type != Pointer(Space.SHARED))


def _correct_sum(op: Operation, pointer: Value, old: Num, value: Num) -> None:
    """In global memory the hardware flushes subnormal sums to zero, which the IR's addition does not."""
    stored, flushed = old + value, flush(flush(old, F32) + value, F32)
    wanted = narrow(_is_global(op, pointer).pick(flushed, stored), F32).unsigned
    with op.code.when(wanted.ne(stored.unsigned).value):
        scope = _ordering(op.form)["scope"]
        op.code.compute(
            Op.ATOMIC_CAS,
            uint32,
            pointer,
            stored.unsigned,
            wanted,
            scope=scope,
            attribute=AccessKind.CORRECTION,
        )


def _keep_extreme(op: Operation, pointer: Value, value: Num, returns: bool) -> Num:
    """The IR has no atomic min or max of 16-bit floats, so this is a compare-and-swap loop."""
    format_, extreme = format_of(op.form), Op.MIN if "min" in op.form else Op.MAX

    def combine(old: Num) -> Num:
        return narrow(widen(old, format_).binary(extreme, widen(value, format_)), format_)

    return update_by_swapping(op.code, pointer, value.type, combine, **_ordering(op.form))


def _on_words(
    op: Operation, access: Op, pointer: Value, expected: list[Num], values: list[Num], **fields: Any
) -> list[Num]:
    operands = (each.value for each in (*expected, *values))
    old = op.code.values(
        access, [each.type for each in values], pointer, *operands, **_ordering(op.form), **fields
    )
    return [Num(op.code, register) for register in old]


@means(f"{_ATOM} cas b16|b32|b64|b128")
def compare_and_swap(op: Operation, d: Operand, a: Operand, expected: Operand, value: Operand) -> None:
    type_ = op.form.type
    pointer = op.pointer(a, type_.size, op.form.which(SPACES))
    old = _on_words(op, Op.ATOMIC_CAS, pointer, op.elements(expected, type_), op.elements(value, type_))
    if d != SINK:
        op.write_all([d], old, type_)


@means(f"{_ATOM} exch b128")
def exchange_wide(
    op: Operation, d: Operand, a: Operand, b: Operand, cache_policy: Operand | None = None
) -> None:
    type_ = op.form.type
    pointer, pair = op.pointer(a, type_.size, op.form.which(SPACES)), op.elements(b, type_)
    old = _on_words(op, Op.ATOMIC_UPDATE, pointer, [], pair, attribute=AtomicOp.EXCHANGE)
    if d != SINK:
        op.write_all([d], old, type_)


@means(f"fence {{sc|acq_rel|acquire|release}} {SCOPE}", "membar cta|gl|sys")
def fence(op: Operation) -> None:
    form = op.form
    order = Order.SEQ_CST if "sc" in form or form.mnemonic == "membar" else form.choose(ORDERS, Order.ACQ_REL)
    op.code.do(Op.FENCE, order=order, scope=form.choose(SCOPES, Scope.DEVICE))


@means(
    "fence acquire sync_restrict::shared::cluster cluster",
    "fence release sync_restrict::shared::cta cluster",
)
def shared_fence(op: Operation) -> None:
    op.code.do(Op.FENCE, order=op.form.choose(ORDERS, Order.RELEASE), scope=Scope.CLUSTER, space=Space.SHARED)


@means("fence mbarrier_init release cluster")
def initialisation_fence(op: Operation) -> None:
    op.code.do(Op.PROXY_FENCE, attribute=ProxyFence.MBARRIER_INIT)


@means(f"fence|membar proxy async {{global|{SHARED}}}")
def async_proxy_fence(op: Operation) -> None:
    spaces = {"global": Space.GLOBAL, **dict.fromkeys(SHARED_SPACES, Space.SHARED)}
    op.code.do(Op.PROXY_FENCE, attribute=ProxyFence.ASYNC, space=op.form.choose(spaces, Space.GENERIC))


@means(
    "fence proxy async::generic acquire sync_restrict::shared::cluster cluster",
    "fence proxy async::generic release sync_restrict::shared::cta cluster",
)
def shared_proxy_fence(op: Operation) -> None:
    """Fence the proxy after an acquire but before a release, so that the fence covers the right accesses."""
    if "acquire" in op.form:
        shared_fence(op)
    op.code.do(Op.PROXY_FENCE, attribute=ProxyFence.ASYNC, space=Space.SHARED)
    if "release" in op.form:
        shared_fence(op)


@means("fence|membar proxy alias")
def alias_fence(op: Operation) -> None:
    """Nothing to do: the only aliases are multimem addresses, which become their copies' addresses."""
