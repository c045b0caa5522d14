"""The formats of floats, down to those of four bits."""

from __future__ import annotations

from typing import NamedTuple

from gpusync.ir.types import bfloat16, float8_e4m3fn, float8_e5m2, float16, float32, float64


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
FORMATS = {float64: F64, float32: F32, float16: F16, bfloat16: BF16, float8_e5m2: E5M2, float8_e4m3fn: E4M3}
"""The format of each of the IR's floats."""
