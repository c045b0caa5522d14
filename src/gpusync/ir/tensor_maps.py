"""Where a tensor map keeps each property of its tensor, in the layout of NVIDIA's hardware.

The ISA calls the map opaque. This layout is what an H100's driver and `tensormap.replace` write, so a map may
come from either. The fields that only Blackwell has are where ptxas puts them.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

MAP_BYTES, MAP_ALIGNMENT = 128, 64
USED_BYTES = 64
"""A tensor copy reads only this much of the map."""
CHUNK = 16
"""Bulk and tensor copies move chunks of this many bytes, and a map counts its strides in them."""
MOST_AXES = 5
LARGEST_BOX = 228 << 10
"""The most bytes that a box may have, which is all of a multiprocessor's shared memory."""
CORNER_BITS = {3: 16, 4: 8, 5: 5}
"""By the tensor's rank, the width of each coordinate of an im2col corner."""


class Field(NamedTuple):
    """Some bits of a map, which never lie in two of its 64-bit words."""

    start: int
    bits: int
    bias: int = 0
    """The stored bits are the value minus this."""

    def __call__(self, axis: int) -> Field:
        """The same property of another axis. Axis 0 is the innermost."""
        return self._replace(start=self.start + axis * self.bits)

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1


ADDRESS = Field(0, 64)
IS_IM2COL = Field(64, 1)
RANK = Field(68, 3, 1)
ELEMENT = Field(71, 4)
INTERLEAVE = Field(75, 2)
"""If this is not 0, axis 0 counts slices of `8 << INTERLEAVE` bytes, and axis `rank - 2` picks one."""
SWIZZLE = Field(77, 2)
"""If this is not 0, the swizzle is `16 << SWIZZLE` bytes wide."""
FILLS_WITH_NAN = Field(79, 1)
ROUNDS_TO_TF32 = Field(80, 1)
L2_PROMOTION = Field(81, 2)
ATOMICITY = Field(83, 2)
HAS_96_BYTE_SWIZZLE = Field(86, 1)
STRIDE_LOW, STRIDE_HIGH = Field(96, 32), Field(224, 4)
"""The two parts of a stride. Axis 0 has no stride, so these fields start at axis 1."""
SIZE = Field(256, 32, 1)
STEP = Field(416, 3, 1)
"""The ISA's traversal stride."""
BOX = Field(440, 8, 1)
LOWER_CORNER, UPPER_CORNER, PIXELS = Field(448, 16), Field(464, 16), Field(480, 10, 1)
"""An im2col map has these in place of the box's outer axes."""
BOX_BYTES, SWIZZLE_PERIOD = Field(512, 32), Field(576, 32)
"""The driver adds these two, which no copy reads."""


class Atomicity(IntEnum):
    """The bytes that a swizzle keeps together."""

    B16 = 0
    B32 = 1
    B32_FLIPPED = 2
    B64 = 3


class Element(IntEnum):
    U8 = 0
    U16 = 1
    U32 = 2
    S32 = 3
    U64 = 4
    S64 = 5
    F16 = 6
    F32 = 7
    F32_FTZ = 8
    F64 = 9
    BF16 = 10
    B4 = 11
    B4_PADDED = 12
    """In shared memory, each sixteen elements of this type or of B6_PADDED are padded to a chunk."""
    B6_PADDED = 13

    @property
    def bits(self) -> int:
        """An element's width in global memory."""
        return (8, 16, 32, 32, 64, 64, 16, 32, 32, 64, 16, 4, 4, 6)[self]

    @property
    def is_padded(self) -> bool:
        return self >= Element.B4_PADDED

    @property
    def is_float(self) -> bool:
        return Element.F16 <= self <= Element.BF16

    @property
    def in_chunk(self) -> int:
        """How many elements make a chunk of shared memory."""
        return CHUNK if self.is_padded else 8 * CHUNK // self.bits
