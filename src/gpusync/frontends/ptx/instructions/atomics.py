"""Atomic updates and fences (PTX ISA 9.7.13.4 to 9.7.13.6)."""

from __future__ import annotations

from gpusync.frontends.ptx.forms import means
from gpusync.frontends.ptx.instructions.memory import ORDERS, SCOPE, SCOPES, SHARED, SPACES
from gpusync.frontends.ptx.numbers import Num, join_each
from gpusync.frontends.ptx.operation import Operation
from gpusync.frontends.ptx.rounding import flush, narrow
from gpusync.frontends.ptx.syntax import SINK, Operand
from gpusync.frontends.ptx.types import BF16, F16, F32
from gpusync.frontends.ptx.variables import VECTORS
from gpusync.ir.ops import Op
from gpusync.ir.program import Value
from gpusync.ir.types import Order, Pointer, Scope, Space, bfloat16, bool_, float16, float32, uint32

UPDATES = {
    **{name: name for name in ("add", "min", "max", "and", "or", "xor", "inc", "dec")},
    "exch": "exchange",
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
    "add noftz v2|v4|v8 f16|bf16",
    "add noftz v2|v4 f16x2|bf16x2",
)


@means(*(f"{_ATOM} {operation}" for operation in (*OPERATIONS, "exch b32|b64")))
def atom(op: Operation, d: Operand, a: Operand, b: Operand, cache_policy: Operand | None = None) -> None:
    old = _update(op, a, b, returns=True)
    if d != SINK:
        values = join_each(old, op.form.type.elements)
        op.write_all(op.vector(d, len(values)), values, op.form.type)


@means(*(f"{_RED} {operation}" for operation in OPERATIONS))
def red(op: Operation, a: Operand, b: Operand, cache_policy: Operand | None = None) -> None:
    _update(op, a, b, returns=False)


def _update(op: Operation, a: Operand, b: Operand, returns: bool) -> list[Num]:
    """Each element of a vector or a packed type is updated on its own."""
    code, form, type_ = op.code, op.form, op.form.type
    values = [x for source in op.vector(b, form.choose(VECTORS, 1)) for x in op.elements(source, type_)]
    held = {F16: float16, BF16: bfloat16}.get(type_.format or F32, type_.scalar)
    start = op.pointer(a, len(values) * held.size, form.which(SPACES))
    mode, order, scope = (
        form.choose(UPDATES, ""),
        form.choose(ORDERS, Order.RELAXED),
        form.choose(SCOPES, Scope.DEVICE),
    )
    old = []
    for position, value in enumerate(values):
        pointer, value = code.offset(start, position * held.size), value.view(held)
        if held is float32:
            value = _is_global(op, pointer).pick(flush(value, F32), value)
        if returns:
            old.append(
                code.compute(Op.ATOMIC_UPDATE, held, pointer, value, mode=mode, order=order, scope=scope)
            )
        else:
            code.do(Op.ATOMIC_UPDATE, pointer, value, mode=mode, order=order, scope=scope)
        if returns and held is float32:
            _correct_sum(op, pointer, old[-1], value, scope)
    return old


def _is_global(op: Operation, pointer: Value) -> Num:
    if pointer.type == Pointer(Space.GENERIC):
        return ~op.code.compute(Op.IS_SHARED, bool_, pointer)
    return op.code.constant(bool_, pointer.type != Pointer(Space.SHARED))


def _correct_sum(op: Operation, pointer: Value, old: Num, value: Num, scope: Scope) -> None:
    """In global memory the hardware flushes subnormal sums to zero, which the IR's addition does not."""
    stored = (old + value).unsigned
    wanted = narrow(
        _is_global(op, pointer).pick(flush(flush(old, F32) + value, F32), old + value), F32
    ).unsigned
    with op.code.when(wanted.ne(stored).value):
        op.code.compute(Op.ATOMIC_CAS, uint32, pointer, stored, wanted, scope=scope)


@means(f"{_ATOM} cas b16|b32|b64")
def compare_and_swap(op: Operation, d: Operand, a: Operand, expected: Operand, value: Operand) -> None:
    form = op.form
    operands = op.pointer(a, form.type.size, form.which(SPACES)), op.read(expected), op.read(value)
    order, scope = form.choose(ORDERS, Order.RELAXED), form.choose(SCOPES, Scope.DEVICE)
    op.write(d, op.code.compute(Op.ATOMIC_CAS, form.type.scalar, *operands, order=order, scope=scope))


@means(f"fence {{sc|acq_rel|acquire|release}} {SCOPE}", "membar cta|gl|sys")
def fence(op: Operation) -> None:
    form = op.form
    order = Order.SEQ_CST if "sc" in form or form.mnemonic == "membar" else form.choose(ORDERS, Order.ACQ_REL)
    op.code.do(Op.FENCE, order=order, scope=form.choose(SCOPES, Scope.DEVICE))


@means(
    "fence acquire sync_restrict::shared::cluster cluster",
    "fence release sync_restrict::shared::cta|mbarrier_init cluster",
)
def shared_fence(op: Operation) -> None:
    op.code.do(Op.FENCE, order=op.form.choose(ORDERS, Order.RELEASE), scope=Scope.CLUSTER, space=Space.SHARED)


@means(f"fence proxy async {{global|{SHARED}}}", "fence|membar proxy alias")
def proxy_fence(op: Operation) -> None:
    """Every modelled access goes through the generic proxy, so there is nothing to order."""
