"""Loads and stores (PTX ISA 9.7.9), and the words for spaces, orders and scopes that other families share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpusync.frontends.addresses import SHARED_SPACES
from gpusync.frontends.ptx.forms import Form, means
from gpusync.frontends.ptx.frame import Parameter, Slot
from gpusync.frontends.ptx.operation import U32, U64, Operation
from gpusync.frontends.ptx.syntax import SINK, Address, Name, Operand
from gpusync.frontends.ptx.variables import VECTORS
from gpusync.frontends.refusals import Malformed, OutOfBounds, Unsupported
from gpusync.ir.attributes import AccessKind
from gpusync.ir.numbers import Code, Num, join
from gpusync.ir.ops import Op
from gpusync.ir.program import Value
from gpusync.ir.types import UNSIGNED, Order, Scalar, Scope, bool_, int64, uint64

SPACES = ("global", "const", "local", "param", "param::entry", "param::func", *SHARED_SPACES)
ORDERS = {
    "relaxed": Order.RELAXED,
    "acquire": Order.ACQUIRE,
    "release": Order.RELEASE,
    "acq_rel": Order.ACQ_REL,
}
SCOPES = {"cta": Scope.BLOCK, "cluster": Scope.CLUSTER, "gpu": Scope.DEVICE, "sys": Scope.SYSTEM}
SHARED, SCOPE = "|".join(SHARED_SPACES), "|".join(SCOPES)

# Hints about caches change no ordering (PTX ISA 9.7.9.1 and 9.7.9.2).
PREFETCH_HINTS = "{L2::cache_hint} {L2::64B|L2::128B|L2::256B}"
_EVICTION = (
    "{L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate} "
    "{L2::evict_normal|L2::evict_first|L2::evict_last}"
)
_ACCESS = (
    f"{{{'|'.join(SPACES)}}} {_EVICTION} {PREFETCH_HINTS} {{v2|v4|v8}} "
    "b8|b16|b32|b64|b128|u8|u16|u32|u64|s8|s16|s32|s64|f32|f64"
)


def _strength(form: Form, size: int) -> dict[str, Any] | None:
    """The fields of a strong access. Volatile is relaxed at system scope (PTX ISA 8.4.2)."""
    if "volatile" not in form and not form.which(ORDERS):
        return None
    if size > 16:
        raise Unsupported(f"a strong access of {size} bytes")
    order, scope = form.choose(ORDERS, Order.RELAXED), form.choose(SCOPES, Scope.SYSTEM)
    kind = AccessKind.ELEMENTWISE if form.which(VECTORS) else None
    # A `.b128` gets no kind, even if it is volatile, since it is one access (PTX ISA 8.2.4).
    if "volatile" in form and form.type.size < 16:
        kind = AccessKind.VOLATILE
    return {"order": order, "scope": scope, "attribute": kind}


def load_vector(
    code: Code, pointer: Value, type_: Scalar, count: int, kind: AccessKind | None = None
) -> list[Num]:
    return [
        Num(code, register) for register in code.values(Op.LOAD, [type_] * count, pointer, attribute=kind)
    ]


@means(
    f"ld {{weak}} {{ca|cg|cs|lu|cv}} {{nc}} {_ACCESS}",
    f"ld volatile {_ACCESS}",
    f"ld {{mmio}} relaxed|acquire {SCOPE} {_ACCESS}",
    f"ldu {_ACCESS}",
)
def load(op: Operation, d: Operand, a: Operand, cache_policy: Operand | None = None) -> None:
    type_, destinations = op.form.type, op.vector(d, op.form.choose(VECTORS, 1))
    size = type_.size * len(destinations)
    if parameter := _small_parameter(op, a, size):
        bits = parameter[0].bits >> 8 * parameter[1]
        values = [(bits >> shift).to(UNSIGNED[type_.bits]) for shift in range(0, 8 * size, type_.bits)]
    else:
        values = load_elements(op, op.pointer(a, size, op.form.which(SPACES)), size)
    op.write_all(destinations, [value.view(type_.scalar) for value in values], type_)


def load_elements(op: Operation, pointer: Value, size: int) -> list[Num]:
    """Load `size` bytes with the opcode's order and scope, in parts as wide as its type's elements."""
    code, element = op.code, op.form.type.scalar
    count = size // element.size
    if strength := _strength(op.form, size):
        loaded = code.values(Op.ATOMIC_LOAD, [UNSIGNED[element.bits]] * count, pointer, **strength)
        return [Num(code, register) for register in loaded]
    return load_vector(code, pointer, element, count, AccessKind.NONCOHERENT if "nc" in op.form else None)


@means(
    f"st {{weak}} {{wb|cg|cs|wt}} {_ACCESS}",
    f"st volatile {_ACCESS}",
    f"st {{mmio}} relaxed|release {SCOPE} {_ACCESS}",
)
def store(op: Operation, a: Operand, b: Operand, cache_policy: Operand | None = None) -> None:
    type_, sources = op.form.type, op.vector(b, op.form.choose(VECTORS, 1))
    if SINK in sources:
        raise Unsupported("a store that leaves out elements")
    values, size = [x for source in sources for x in op.elements(source, type_)], type_.size * len(sources)
    if parameter := _small_parameter(op, a, size):
        _insert(*parameter, values)
        return
    store_elements(op, op.pointer(a, size, op.form.which(SPACES)), values)


def store_elements(op: Operation, pointer: Value, values: Sequence[Num]) -> None:
    if strength := _strength(op.form, len(values) * values[0].type.size):
        integers = (value.unsigned for value in values)
        op.code.do(Op.ATOMIC_STORE, pointer, *integers, **strength)
    else:
        op.code.do(Op.STORE, pointer, *values)


@means("st bulk {weak} {shared::cta}")
def fill_with_zeros(op: Operation, a: Operand, size: Operand, value: Operand) -> None:
    """Unlike a bulk copy, this is the thread's own store, in the generic proxy."""
    if value != 0:
        raise Malformed("the value must be 0")
    code, start = op.code, op.pointer(a, 0, op.form.which(SPACES))
    register = op.frame.find(size.text) if isinstance(size, Name) else None
    is_narrow = isinstance(register, Slot) and register.type.bits == 32
    count = op.read(size, U32 if is_narrow else U64).to(int64)
    code.require((count & 7).eq(0), "st.bulk fills a multiple of 8 bytes, not {}", count)
    if not op.form.which(SPACES):
        is_shared = code.compute(Op.IS_SHARED, bool_, code.pointer(code.address(start)))
        code.require(is_shared, "st.bulk fills only shared memory")
    with code.count(count.like(0), count, 8) as offset:
        code.do(Op.STORE, code.offset(start, offset.value), code.constant(uint64, 0))


def _small_parameter(op: Operation, operand: Operand, size: int) -> tuple[Parameter, int] | None:
    """The parameter that an address names, if it is kept in a register, and the offset in it."""
    if not isinstance(operand, Address) or not isinstance(name := operand.target, Name):
        return None
    parameter = op.frame.find(name.text)
    if not isinstance(parameter, Parameter):
        return None
    if not 0 <= name.offset <= parameter.size - size:
        raise OutOfBounds(
            f"{size} bytes at offset {name.offset} are outside the {parameter.size} of {name.text}"
        )
    return parameter, name.offset


def _insert(parameter: Parameter, offset: int, values: Sequence[Num]) -> None:
    bits = join(values)
    parameter.place = values[0].place
    if bits.type.size == parameter.size:
        parameter.bits.assign(bits.to(uint64))
    else:
        parameter.bits.assign(parameter.bits & ~(bits.type.max << 8 * offset) | bits.to(uint64) << 8 * offset)


@means(
    "prefetch {global|local|const|param} L1|L2|L2::evict_last|L2::evict_normal|tensormap",
    "prefetchu L1",
    "applypriority {global} L2::evict_normal",
    "cp async bulk prefetch L2 global {L2::cache_hint}",
)
def prefetch(op: Operation, *operands: Operand) -> None:
    """A prefetch is only a hint, which reads nothing and cannot fault."""


@means(
    "createpolicy fractional|range {global} "
    "L2::evict_last|L2::evict_normal|L2::evict_first|L2::evict_unchanged "
    "{L2::evict_first|L2::evict_unchanged} b64",
    "createpolicy cvt L2 b64",
)
def create_policy(op: Operation, d: Operand, *operands: Operand) -> None:
    """A policy is opaque, and only ever a hint."""
    op.write(d, op.code.constant(uint64, 0), U64)
