"""LLVM's types, as amdgcn's data layout places them in memory.

Each type has one instance, so types are compared with `is`. Structs with the same fields are one type.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.ir.program import align
from gpusync.ir.types import UNSIGNED, Scalar, bool_, float32, float64, uint64

LIMB = 64
"""A wider integer is held in several registers of this many bits."""
MOST_LEAVES = 1 << 12


class AddressSpace(IntEnum):
    """AMDGPUUsage, "Address Spaces"."""

    FLAT = 0
    GLOBAL = 1
    SHARED = 3
    CONSTANT = 4
    PRIVATE = 5
    BUFFER = 8


_POINTER_BITS = {AddressSpace.SHARED: 32, AddressSpace.PRIVATE: 32, AddressSpace.BUFFER: 128}


class Kind(Enum):
    VOID = auto()
    INTEGER = auto()
    FLOAT = auto()
    POINTER = auto()
    VECTOR = auto()
    ARRAY = auto()
    STRUCT = auto()


@dataclass(frozen=True, eq=False)
class Type:
    kind: Kind
    name: str
    size: int = 0
    """The distance between two elements of an array, in bytes."""
    alignment: int = 1
    bits: int = 0
    """The width of a number, a pointer or a vector."""
    space: AddressSpace = AddressSpace.FLAT
    members: tuple[Type, ...] = ()
    """A struct's fields, or the one type of an array's or a vector's elements."""
    offsets: tuple[int, ...] = ()
    count: int = 0
    """The number of fields or elements."""

    def __str__(self) -> str:
        return self.name

    @property
    def element(self) -> Type:
        """The type of a vector's elements. Any other type is its own element."""
        return self.members[0] if self.kind is Kind.VECTOR else self

    @property
    def length(self) -> int:
        return self.count if self.kind is Kind.VECTOR else 1

    def member(self, position: int) -> tuple[int, Type]:
        """The offset and type of a field or an element."""
        if not 0 <= position < self.count:
            raise Malformed(f"{self} has no member {position}")
        if self.kind is Kind.STRUCT:
            return self.offsets[position], self.members[position]
        return position * self.members[0].size, self.members[0]

    @functools.cached_property
    def leaves(self) -> tuple[tuple[int, Type], ...]:
        """The offset and type of each part of a value that one register holds."""
        if self.kind in (Kind.INTEGER, Kind.FLOAT, Kind.POINTER):
            if self.bits <= LIMB:
                return ((0, self),)
            return tuple((low // 8, integer(min(LIMB, self.bits - low))) for low in range(0, self.bits, LIMB))
        found: list[tuple[int, Type]] = []
        for offset, member in map(self.member, range(min(self.count, MOST_LEAVES + 1))):
            found += [(offset + inner, leaf) for inner, leaf in member.leaves]
            if max(len(found), self.count) > MOST_LEAVES:
                raise Unsupported(f"a value of more than {MOST_LEAVES} numbers")
        return tuple(found)

    @functools.cached_property
    def held(self) -> Scalar:
        """The register's type for a leaf.

        An integer is extended with zeros, a 16-bit float is its bits, and any pointer is a generic address.
        """
        if self.kind is Kind.POINTER:
            return uint64
        if self.kind is Kind.FLOAT and self.bits > 16:
            return float32 if self.bits == 32 else float64
        return container(self.bits)


def container(bits: int) -> Scalar:
    return bool_ if bits == 1 else UNSIGNED[max(8, _power_of_two(bits))]


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@functools.cache
def integer(bits: int) -> Type:
    if not 0 < bits <= LIMB * MOST_LEAVES:
        raise Malformed(f"an integer cannot have {bits} bits")
    stored = align(bits, 8) // 8
    alignment = min(8, _power_of_two(stored))
    return Type(Kind.INTEGER, f"i{bits}", align(stored, alignment), alignment, bits)


@functools.cache
def pointer(number: int) -> Type:
    if number not in AddressSpace.__members__.values():
        raise Unsupported(f"address space {number}")
    space = AddressSpace(number)
    bits, name = _POINTER_BITS.get(space, 64), f"ptr addrspace({number})" if number else "ptr"
    return Type(Kind.POINTER, name, bits // 8, bits // 8, bits, space)


@functools.cache
def vector(count: int, element: Type) -> Type:
    if count < 1 or element.kind not in (Kind.INTEGER, Kind.FLOAT, Kind.POINTER):
        raise Malformed(f"there is no vector of {count} of {element}")
    bits = count * element.bits
    size = _power_of_two(align(bits, 8) // 8)
    return Type(Kind.VECTOR, f"<{count} x {element}>", size, size, bits, members=(element,), count=count)


@functools.cache
def array(count: int, element: Type) -> Type:
    if count < 0:
        raise Malformed(f"there is no array of {count} elements")
    name = f"[{count} x {element}]"
    return Type(Kind.ARRAY, name, count * element.size, element.alignment, members=(element,), count=count)


@functools.cache
def struct(fields: tuple[Type, ...], is_packed: bool) -> Type:
    offsets, end = [], 0
    for field in fields:
        offsets.append(align(end, 1 if is_packed else field.alignment))
        end = offsets[-1] + field.size
    alignment = 1 if is_packed else max((field.alignment for field in fields), default=1)
    return Type(
        Kind.STRUCT,
        f"a struct of {len(fields)}",
        align(end, alignment),
        alignment,
        members=fields,
        offsets=tuple(offsets),
        count=len(fields),
    )


def shaped_like(model: Type, element: Type) -> Type:
    """`element`, or a vector of it if `model` is a vector."""
    return vector(model.count, element) if model.kind is Kind.VECTOR else element


VOID = Type(Kind.VOID, "void")
I1, I8, I16, I32, I64 = map(integer, (1, 8, 16, 32, 64))
HALF, BFLOAT, FLOAT, DOUBLE = (
    Type(Kind.FLOAT, name, bits // 8, bits // 8, bits)
    for name, bits in [("half", 16), ("bfloat", 16), ("float", 32), ("double", 64)]
)
PTR = pointer(0)
SIMPLE = {type_.name: type_ for type_ in (VOID, I1, I8, I16, I32, I64, HALF, BFLOAT, FLOAT, DOUBLE)}
