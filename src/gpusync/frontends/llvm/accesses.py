"""Load, store and copy values of any type, in accesses as wide as their alignment allows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from gpusync.frontends.addresses import known_pointer
from gpusync.frontends.llvm.index import Index
from gpusync.frontends.llvm.operands import address_of
from gpusync.frontends.llvm.symbols import shape_of
from gpusync.frontends.llvm.types import I8, LIMB, PTR, Kind, Type, integer, vector
from gpusync.frontends.llvm.values import Bits, Typed, bits_of, from_bits, gathered, repacked
from gpusync.frontends.module import LARGEST
from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.ir.attributes import AccessKind, FailureKind
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import Op
from gpusync.ir.program import Value, Variable
from gpusync.ir.types import UNSIGNED, Order, Pointer, Scalar, Scope, Space, uint8, uint64

WIDEST = 16
"""The bytes of the hardware's widest access."""
MOST_UNROLLED_ACCESSES = 16

Strength = dict[str, Any] | None
"""The order, scope and kind of an atomic or volatile access, or None for a plain one."""
VOLATILE: dict[str, Any] = {"order": Order.RELAXED, "scope": Scope.SYSTEM, "attribute": AccessKind.VOLATILE}
_OPENCL_VOLATILE = VOLATILE | {"is_one_space": True}


def strength_of(index: Index, is_volatile: bool) -> Strength:
    """The strength of an access that is not atomic."""
    return None if not is_volatile else _OPENCL_VOLATILE if index.is_opencl else VOLATILE


def allocate(code: Code, name: str, type_: Type, alignment: int) -> Typed:
    """Gives a flat pointer to a new local variable."""
    if type_.size > LARGEST[Space.LOCAL]:
        raise Malformed(f"a variable has {type_.size} bytes, more than local memory can hold")
    named = name.partition(".")[0] if name[:1].isalpha() else "a local variable"  # Inlining adds ".i".
    variable = Variable(named, Space.LOCAL, type_.size, alignment, *shape_of(type_), code.span)
    return Typed(PTR, [address_of(code, variable)], within=variable)


def moved(address: Typed, distance: Num | int) -> Typed:
    return address._replace(parts=[address.one + distance])


def pointer_to(address: Typed, size: int) -> Value:
    """The IR's pointer for an access of `size` bytes."""
    if address.type.kind is not Kind.POINTER:
        raise Malformed(f"expected a pointer, but found {address.type}")
    if address.type.bits > LIMB:
        raise Unsupported("an access through a buffer's descriptor")
    number = address.one
    if number.place:
        return known_pointer(number.code, number.place, size)
    if address.within:
        _require_within(address.within, number, size)
    return number.code.pointer(number, address.space)


def _require_within(variable: Variable, address: Num, size: int) -> None:
    """Test the variable's bounds. The checker itself tests only that an access stays in local memory."""
    code = address.code
    offset, room = address - address_of(code, variable), max(0, (variable.size or 0) - size + 1)
    with code.when((offset >= room).value):
        message = f"{size} bytes at offset {{}} are outside the {variable.size} of {variable.name}"
        code.fail(FailureKind.BOUNDS, message, offset.signed)


def _accesses(type_: Type, alignment: int) -> Iterator[tuple[int, Scalar, int]]:
    """The offset of each access to a number or a vector, with the type and the count of its elements."""
    size, offset = -(-type_.bits // 8), 0
    leaf = type_.leaves[0][1]
    while offset < size:
        width = min(alignment, WIDEST, 1 << (size - offset).bit_length() - 1)
        element = UNSIGNED[min(8 * width, max(8, leaf.bits if leaf.bits in UNSIGNED else LIMB))]
        # No access has more than four elements, so narrow ones are packed into words.
        element = UNSIGNED[max(element.bits, 2 * width)]
        yield offset, element, width // element.size
        offset += width


def _members(type_: Type, alignment: int) -> Iterator[tuple[int, Type, int]]:
    """The offset, type and alignment of each member of a struct or an array."""
    if not type_.leaves:
        return
    for offset, member in map(type_.member, range(type_.count)):
        yield offset, member, min(alignment, offset & -offset or alignment)


def load(address: Typed, type_: Type, alignment: int, strength: Strength = None) -> Typed:
    if not type_.bits:
        members = _members(type_, alignment)
        values = (load(moved(address, offset), each, aligned, strength) for offset, each, aligned in members)
        return gathered(type_, (value.parts for value in values))
    code, pieces = address.one.code, []
    for offset, element, count in _accesses(type_, alignment):
        where = pointer_to(moved(address, offset), count * element.size)
        if strength and not _is_local(where):
            _keep_in_step(code, strength)
            loaded = code.values(Op.ATOMIC_LOAD, [element] * count, where, **strength)
        else:
            loaded = code.values(Op.LOAD, [element] * count, where)
        pieces += [Bits(Num(code, register), element.bits) for register in loaded]
    return from_bits(pieces, type_)


def store(address: Typed, value: Typed, alignment: int, strength: Strength = None) -> None:
    if not value.type.bits:
        parts = iter(value.parts)
        for offset, member, aligned in _members(value.type, alignment):
            store(
                moved(address, offset), Typed(member, [next(parts) for _ in member.leaves]), aligned, strength
            )
        return
    code, planned = address.one.code, list(_accesses(value.type, alignment))
    numbers = iter(
        repacked(bits_of(value), (element.bits for _, element, count in planned for _ in range(count)))
    )
    for offset, element, count in planned:
        where = pointer_to(moved(address, offset), count * element.size)
        stored = [next(numbers) for _ in range(count)]
        if strength and not _is_local(where):
            _keep_in_step(code, strength)
            code.do(Op.ATOMIC_STORE, where, *stored, **strength)
        else:
            code.do(Op.STORE, where, *stored)


def store_fields(address: Typed, fields: Iterable[tuple[int, Num]]) -> None:
    """Store each unsigned integer at its offset."""
    for offset, number in fields:
        store(moved(address, offset), Typed(integer(number.type.bits), [number]), number.type.size)


def _keep_in_step(code: Code, strength: Strength) -> None:
    """The lanes of a wave make a volatile access together, and may rely on that."""
    if strength in (VOLATILE, _OPENCL_VOLATILE):
        code.do(Op.ACTIVE_LANES)


def _is_local(where: Value) -> bool:
    """No other thread can reach local memory, so an access to it need not be atomic."""
    return where.type == Pointer(Space.LOCAL)


def _chunks(size: Num, alignment: int) -> tuple[Type, range | None]:
    """The widest type that tiles `size` bytes and, if few accesses are needed, the offset of each."""
    known = size.constant
    width = min(alignment, WIDEST, known & -known or 1) if known is not None else 1
    chunk = vector(width // 4, integer(32)) if width > 4 else integer(8 * width)
    if known is None or known > MOST_UNROLLED_ACCESSES * width:
        return chunk, None
    return chunk, range(0, known, width)


def copy(to: Typed, source: Typed, size: Num, alignment: int, strength: Strength = None) -> None:
    """The two ranges may overlap, as for `memmove`."""
    code, (chunk, unrolled) = size.code, _chunks(size, alignment)
    if unrolled is not None:
        values = [load(moved(source, offset), chunk, chunk.size, strength) for offset in unrolled]
        for offset, value in zip(unrolled, values, strict=True):
            store(moved(to, offset), value, chunk.size, strength)
        return
    size = size.to(uint64)
    runs_backwards = to.one - source.one < size
    with code.count(size.like(0), size, chunk.size) as done:
        distance = runs_backwards.pick(size - chunk.size - done, done)
        value = load(moved(source, distance), chunk, chunk.size, strength)
        store(moved(to, distance), value, chunk.size, strength)


def fill(to: Typed, byte: Num, size: Num, alignment: int, strength: Strength = None) -> None:
    code, (chunk, unrolled) = size.code, _chunks(size, alignment)
    value = from_bits([Bits(byte.to(uint8), I8.bits)] * chunk.size, chunk)
    if unrolled is not None:
        for offset in unrolled:
            store(moved(to, offset), value, chunk.size, strength)
        return
    with code.count(code.constant(uint64, 0), size.to(uint64), chunk.size) as done:
        store(moved(to, done), value, chunk.size, strength)
