"""The meaning of LLVM's casts and of `getelementptr`, which instructions and constants share."""

from __future__ import annotations

from collections.abc import Sequence

from gpusync.frontends.llvm.types import LIMB, Kind, Type
from gpusync.frontends.llvm.values import (
    Bits,
    Typed,
    as_float,
    as_signed,
    as_unsigned,
    bits_of,
    from_bits,
    from_float,
    gathered,
    wrapped,
)
from gpusync.frontends.refusals import Malformed, Unsupported
from gpusync.ir.numbers import Num
from gpusync.ir.types import SIGNED, int32, int64, uint64

_INTEGER, _FLOAT, _POINTER = Kind.INTEGER, Kind.FLOAT, Kind.POINTER
_KINDS = {
    **dict.fromkeys(["trunc", "zext", "sext"], (_INTEGER, _INTEGER)),
    **dict.fromkeys(["fptrunc", "fpext"], (_FLOAT, _FLOAT)),
    **dict.fromkeys(["fptoui", "fptosi"], (_FLOAT, _INTEGER)),
    **dict.fromkeys(["uitofp", "sitofp"], (_INTEGER, _FLOAT)),
    **dict.fromkeys(["ptrtoint", "ptrtoaddr"], (_POINTER, _INTEGER)),
    "inttoptr": (_INTEGER, _POINTER),
    "addrspacecast": (_POINTER, _POINTER),
}
"""What each cast is from and to."""
CASTS = ("bitcast", *_KINDS)


def cast(opcode: str, value: Typed, to: Type) -> Typed:
    if opcode == "bitcast":
        is_valid = value.type.bits == to.bits > 0
    else:
        kinds = value.type.element.kind, to.element.kind
        is_valid = kinds == _KINDS[opcode] and value.type.length == to.length
    if not is_valid:
        raise Malformed(f"{opcode} cannot turn {value.type} into {to}")
    if opcode == "bitcast":
        return value if value.type is to else from_bits(bits_of(value), to)
    if opcode == "addrspacecast":
        if max(value.type.element.bits, to.element.bits) > LIMB:
            raise Unsupported("a cast of a buffer's descriptor")
        return Typed(to, value.parts, value.space, value.within)
    return gathered(to, (_cast(opcode, element, to.element) for element in value.elements))


def _cast(opcode: str, value: Typed, to: Type) -> Sequence[Num]:
    source = value.type
    if opcode == "sext":
        top = as_signed(value.parts[-1], source.leaves[-1][1].bits)
        if to.bits <= LIMB:
            return [wrapped(top, to.bits)]
        signs = [top.to(int64) >> LIMB - 1] * len(to.leaves)
        return from_bits([Bits(limb.to(uint64), LIMB) for limb in (*value.parts[:-1], top, *signs)], to).parts
    if _FLOAT not in (source.kind, to.kind):
        return from_bits(bits_of(value), to).parts
    if max(source.bits, to.bits) > LIMB:
        raise Unsupported(f"{opcode} from {source} to {to}")
    if source.kind is _INTEGER:
        whole = as_signed(value.one, source.bits) if opcode == "sitofp" else as_unsigned(value.one)
        return [from_float(whole, to)]
    number = as_float(value.one, source)
    if to.kind is _FLOAT:
        return [from_float(number, to)]
    # The hardware converts to 32 or 64 bits, with saturation, and a narrower result is the low bits of that.
    converted = SIGNED[max(32, to.held.bits)] if opcode == "fptosi" or to.bits < 32 else to.held
    return [wrapped(number.to(converted), to.bits)]


def element_pointer(pointee: Type, base: Typed, indices: Sequence[Typed]) -> Typed:
    if any(each.type.kind is Kind.VECTOR or each.type.bits > LIMB for each in (base, *indices)):
        raise Unsupported("getelementptr of vectors or of a buffer's descriptor")
    address = base.require(_POINTER).one
    known, distance = 0, None
    for position, index in enumerate(indices):
        number = as_signed(index.require(_INTEGER).one, index.type.bits).to(int64)
        if position and pointee.kind is Kind.STRUCT:
            if number.constant is None:
                raise Malformed("the index of a struct's field must be a constant")
            offset, pointee = pointee.member(number.constant)
            known += offset
            continue
        if position and not pointee.members:
            raise Malformed(f"{pointee} has no elements")
        pointee = pointee.members[0] if position else pointee
        if number.constant is not None:
            known += number.constant * pointee.size
        else:
            distance = number * pointee.size if distance is None else distance + number * pointee.size
    if distance is not None:
        address += (distance.to(int32) if base.type.bits == 32 else distance).to(uint64)
    return base._replace(parts=[address + (int32.wrap(known) if base.type.bits == 32 else known)])
