"""How LLVM's values are held in registers, and how they are taken apart into bits and put together again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpusync.frontends.addresses import shared_address, shared_pointer, whole_local_address
from gpusync.frontends.llvm.types import BFLOAT, HALF, AddressSpace, Kind, Type, container
from gpusync.frontends.refusals import Malformed
from gpusync.ir.numbers import Code, Num
from gpusync.ir.program import Register, Variable
from gpusync.ir.types import Space, bfloat16, bool_, float16, float32, int8, uint8, uint16, uint32

HALVES = {HALF: float16, BFLOAT: bfloat16}
_SPACES = {AddressSpace.GLOBAL: Space.GLOBAL, AddressSpace.SHARED: Space.SHARED}
"""Constant memory is not here, since it has a kernel's parameters as well as global variables."""


class Typed(NamedTuple):
    """A value, with a part for each of its type's leaves."""

    type: Type
    parts: Sequence[Num]
    origin: Space = Space.GENERIC
    """The memory that a flat pointer leads to, if the pointer was cast from another address space."""
    within: Variable | None = None
    """The local variable from whose address a pointer was computed."""

    @property
    def one(self) -> Num:
        if len(self.parts) != 1:
            raise Malformed(f"expected one number or pointer, but found {self.type}")
        return self.parts[0]

    @property
    def space(self) -> Space:
        return _SPACES.get(self.type.space, self.origin)

    @property
    def elements(self) -> list[Typed]:
        """A vector's elements, or else the value itself."""
        element, count = self.type.element, len(self.type.element.leaves)
        starts = range(0, len(self.parts), count or 1)
        return [Typed(element, self.parts[start : start + count], self.origin) for start in starts]

    def require(self, *kinds: Kind) -> Typed:
        """Refuse the value unless it, or each of a vector's elements, is of one of these kinds."""
        if self.type.element.kind not in kinds:
            wanted = " or ".join(kind.name.lower() for kind in kinds)
            raise Malformed(f"expected a value of {wanted} type, but found {self.type}")
        return self


def gathered(type_: Type, elements: Iterable[Sequence[Num]]) -> Typed:
    """A vector, from the parts of each element."""
    return Typed(type_, [part for element in elements for part in element])


def fresh(code: Code, type_: Type) -> Typed:
    """New registers, which may be assigned many times."""
    return Typed(type_, [Num(code, Register(leaf.held)) for _, leaf in type_.leaves])


def zero(code: Code, type_: Type) -> Typed:
    return Typed(type_, [code.constant(leaf.held, 0) for _, leaf in type_.leaves])


def as_float(part: Num, leaf: Type) -> Num:
    """The float32 or float64 in which arithmetic on a float is done."""
    return part.view(HALVES[leaf]).to(float32) if leaf in HALVES else part


def from_float(number: Num, leaf: Type) -> Num:
    """The float of type `leaf` that is nearest to a number, as a register holds it."""
    return number.to(HALVES[leaf]).view(uint16) if leaf in HALVES else number.to(leaf.held)


def as_unsigned(part: Num) -> Num:
    return part.to(uint8) if part.type is bool_ else part


def as_signed(part: Num, bits: int) -> Num:
    if part.type is bool_:
        return -part.to(int8)
    spare = part.type.bits - bits
    return part.signed << spare >> spare


def wrapped(number: Num, bits: int) -> Num:
    """An integer's low bits, as a register holds them."""
    if bits == 1:
        return number if number.type is bool_ else (number & 1).ne(0)
    held = number.to(container(bits))
    return held if bits == held.type.bits else held & (1 << bits) - 1


class Bits(NamedTuple):
    """An unsigned integer, of which only the lowest `width` bits can be set."""

    number: Num
    width: int


def repacked(pieces: Sequence[Bits], widths: Iterable[int]) -> list[Num]:
    """Cut a string of bits, lowest first, into integers of other widths. Zeros follow its end."""
    results, position, used = [], 0, 0
    for width in widths:
        result, filled = None, 0
        while filled < width and position < len(pieces):
            number, available = pieces[position]
            taken = min(available - used, width - filled)
            if taken < available:
                number = wrapped(number >> used, taken)
            number = number.to(container(width))
            result = number if result is None else result | number << filled
            filled, used = filled + taken, used + taken
            if used == available:
                position, used = position + 1, 0
        results.append(pieces[0].number.code.constant(container(width), 0) if result is None else result)
    return results


def leaf_bits(part: Num, leaf: Type) -> Bits:
    """A leaf as memory holds it. A null pointer of 32 bits is all ones (AMDGPUUsage, "Address Spaces")."""
    if leaf.kind is Kind.POINTER and leaf.bits == 32:
        short = (shared_address(part) if leaf.space is AddressSpace.SHARED else part).to(uint32)
        part = short if part.place else part.eq(0).pick(-1, short)
    return Bits(part.unsigned if leaf.kind is Kind.FLOAT else part, leaf.bits)


def leaf_from(number: Num, leaf: Type) -> Num:
    """The inverse of `leaf_bits`."""
    if leaf.kind is not Kind.POINTER or leaf.bits != 32:
        return number.view(leaf.held)
    code = number.code
    if leaf.space is AddressSpace.SHARED:
        address = code.address(shared_pointer(number))
    else:
        address = whole_local_address(number, Variable("a local variable", Space.LOCAL, 1, 1))
    return number.eq(-1).pick(0, address)


def bits_of(value: Typed) -> list[Bits]:
    return [leaf_bits(part, leaf) for part, (_, leaf) in zip(value.parts, value.type.leaves, strict=True)]


def from_bits(pieces: Sequence[Bits], type_: Type) -> Typed:
    """The number, pointer or vector that has the lowest of these bits."""
    leaves = [leaf for _, leaf in type_.leaves]
    numbers = repacked(pieces, (leaf.bits for leaf in leaves))
    return Typed(type_, [leaf_from(number, leaf) for number, leaf in zip(numbers, leaves, strict=True)])


def words_of(value: Typed) -> list[Num]:
    """A value in 32-bit registers, as the hardware holds it."""
    if not value.type.bits:
        raise Malformed(f"expected a number, a pointer or a vector, but found {value.type}")
    return repacked(bits_of(value), [32] * -(-value.type.bits // 32))


def from_words(words: Iterable[Num], type_: Type) -> Typed:
    return from_bits([Bits(word, 32) for word in words], type_)
