"""PTX's types (PTX ISA 5.2), and the IR types that hold them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gpusync.frontends.formats import BF16, E2M1, E2M3, E3M2, E4M3, E5M2, F16, F32, F64, TF32, UE8M0, Format
from gpusync.ir.types import SIGNED, UNSIGNED, Scalar, bool_, float32, float64, uint8, uint16, uint32, uint64


@dataclass(frozen=True, eq=False)
class PtxType:
    name: str
    bits: int
    scalar: Scalar
    """The IR type of one element. Floats other than f32 and f64 are held as their bits."""
    format: Format | None = None
    elements: int = 1

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def register(self) -> Scalar:
        """The IR type of the whole value."""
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
