"""PTX's types (PTX ISA 5.2), and the IR types that hold them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from gpusync.ir.types import SIGNED, UNSIGNED, Scalar, bool_, float32, float64, uint8, uint16, uint32, uint64


class Format(NamedTuple):
    """A binary floating-point format."""

    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True
    has_nan: bool = True

    @property
    def sign(self) -> int:
        return 1 << self.exponent_bits + self.fraction_bits

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def nan(self) -> int:
        """The canonical NaN, which has every bit but the sign."""
        return self.sign - 1

    @property
    def infinity(self) -> int:
        """One more than the bits of the largest finite number."""
        return self.sign - (1 << self.fraction_bits if self.has_infinity else self.has_nan)


F64, F32, TF32, F16, BF16 = Format(11, 52), Format(8, 23), Format(8, 10), Format(5, 10), Format(8, 7)
E5M2, E4M3 = Format(5, 2), Format(4, 3, has_infinity=False)
E3M2, E2M3, E2M1 = (Format(*bits, has_infinity=False, has_nan=False) for bits in [(3, 2), (2, 3), (2, 1)])
UE8M0 = Format(8, 0, has_infinity=False)
"""A power of two, which scales a block of narrow floats. It has no sign, no zero and no subnormals."""


@dataclass(frozen=True, eq=False)
class PtxType:
    name: str
    bits: int
    scalar: Scalar
    """What holds one element. Floats other than f32 and f64 are held as their bits."""
    format: Format | None = None
    elements: int = 1

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def register(self) -> Scalar:
        """What holds the whole value."""
        return self.scalar if self.elements == 1 else UNSIGNED[self.bits]


_SINGLE = [
    PtxType("pred", 1, bool_),
    *(PtxType(f"{letter}{bits}", bits, UNSIGNED[bits]) for letter in "bu" for bits in UNSIGNED),
    *(PtxType(f"s{bits}", bits, SIGNED[bits]) for bits in SIGNED),
    *(PtxType(f"u{bits}", bits, uint8) for bits in (2, 4)),
    *(PtxType(f"s{bits}", bits, SIGNED[8]) for bits in (2, 4)),
    PtxType("b128", 128, uint64),  # Held in two registers.
    PtxType("f64", 64, float64, F64),
    PtxType("f32", 32, float32, F32),
    PtxType("tf32", 32, uint32, TF32),
    PtxType("f16", 16, uint16, F16),
    PtxType("bf16", 16, uint16, BF16),
    PtxType("e5m2", 8, uint8, E5M2),
    PtxType("e4m3", 8, uint8, E4M3),
    PtxType("e3m2", 8, uint8, E3M2),  # A 6-bit float is at the bottom of a byte.
    PtxType("e2m3", 8, uint8, E2M3),
    PtxType("e2m1", 4, uint8, E2M1),
    PtxType("ue8m0", 8, uint8, UE8M0),
    PtxType("ue4m3", 8, uint8, E4M3),
    PtxType("b1", 1, uint8),
]
TYPES = {type_.name: type_ for type_ in _SINGLE}
_NARROW = ("e5m2", "e4m3", "e3m2", "e2m3", "e2m1")
TYPES |= {
    f"{name}x{count}": replace(
        TYPES[name], name=f"{name}x{count}", bits=count * TYPES[name].bits, elements=count
    )
    for count, names in {2: ("u16", "s16", "f32", "f16", "bf16", *_NARROW, "ue8m0"), 4: _NARROW}.items()
    for name in names
}
