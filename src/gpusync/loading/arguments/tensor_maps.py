"""Encode tensor maps as NVIDIA's driver does, for whole programs and over the arrays of a Python launch."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpusync.frontends.python.signature import is_array
from gpusync.ir import tensor_maps as fields
from gpusync.ir.tensor_maps import CHUNK, Atomicity, Element, Field
from gpusync.ir.types import Scalar, bfloat16, int32
from gpusync.runtime.arrays.interop import view_of
from gpusync.runtime.device import LaunchError

ADDRESS_LIMIT = 1 << 57
_DATA_TYPES = "U8 U16 U32 S32 U64 S64 F16 F32 F64 BF16 F32_FTZ F32 F32_FTZ B4 B4_PADDED B6_PADDED".split()
"""In the order of CUtensorMapDataType."""
_TF32 = (11, 12)
_SWIZZLE_WIDTHS = (0, 32, 64, 128)
_SWIZZLE_128 = 3
"""The values of CUtensorMapSwizzle after this one are also 128 bytes wide, but differ in atomicity."""
_PADDED_SWIZZLES = {Element.B4_PADDED: (0, 3, 4), Element.B6_PADDED: (0, 3, 4, 6)}


class Pixels(NamedTuple):
    """What `cuTensorMapEncodeIm2col` takes in place of the box's outer axes."""

    in_column: int
    lower: Sequence[int]
    upper: Sequence[int]


class Encoding(NamedTuple):
    """The arguments of `cuTensorMapEncodeTiled`, with each enumeration as its number."""

    data_type: int
    address: int
    sizes: Sequence[int]
    strides: Sequence[int]
    box: Sequence[int]
    steps: Sequence[int]
    interleave: int = 0
    swizzle: int = 0
    l2_promotion: int = 0
    fill: int = 0
    pixels: Pixels | None = None

    @property
    def _element(self) -> Element:
        return Element[_DATA_TYPES[self.data_type]]

    @property
    def _box_bytes(self) -> int:
        """The driver rounds down here, though a copy's steps round up."""
        counts = (length // step for length, step in zip(self.box, self.steps, strict=False))
        return (
            (self.box[0] * self.pixels.in_column if self.pixels else math.prod(counts))
            * self._element.bits
            // 8
        )

    def refusal(self, capability: int) -> str:
        """Why the driver would not encode this for such a GPU, or else an empty text."""
        return next((reason for holds, reason in self._rules(capability >= 100) if not holds), "")

    def _rules(self, is_blackwell: bool) -> Iterator[tuple[bool, str]]:
        """The driver's tests, which differ a little from its manual. Each rule assumes the earlier ones."""
        yield 0 <= self.data_type < (16 if is_blackwell else 13), "this GPU has no such data type"
        yield 0 <= self.swizzle < (7 if is_blackwell else 4), "this GPU has no such swizzle"
        yield 0 <= self.interleave < 3, "there is no such interleave"
        yield 0 <= self.l2_promotion < 4, "there is no such L2 promotion"
        element, rank, least = self._element, len(self.sizes), 3 if self.interleave or self.pixels else 1
        yield self.fill in (0, element.is_float), "only floats can be filled with anything but zero"
        yield least <= rank <= fields.MOST_AXES, f"the rank must be from {least} to {fields.MOST_AXES}"
        alignment = 2 * CHUNK if self.interleave == 2 or element.is_padded else CHUNK
        yield self.address < ADDRESS_LIMIT, "the address is too large"
        yield not self.address % alignment, f"the address must be a multiple of {alignment}"
        for size in self.sizes:
            yield 0 < size <= 1 << 32, f"a size must be from 1 to 2^32, not {size}"
        for stride in self.strides:
            is_valid = 0 <= stride < 1 << 40 and not stride % alignment
            yield (
                is_valid,
                f"a stride must be a multiple of {alignment} bytes from 0 up to 2^40, not {stride}",
            )
        for length in self.box:
            yield 0 < length <= 256, f"a side of the box must be from 1 to 256, not {length}"
        for step in self.steps:
            yield 0 < step <= 8, f"an element stride must be from 1 to 8, not {step}"
        chunks, odd = divmod(self.box[0], element.in_chunk)
        yield not odd, "the box's rows must be a multiple of 16 bytes"
        if self.swizzle and not self.interleave:
            width = CHUNK << min(self.swizzle, _SWIZZLE_128)
            yield (
                chunks * CHUNK <= width,
                f"the box's rows have {chunks * CHUNK} bytes, and the swizzle {width}",
            )
        if element.is_padded:
            yield self.box[0] == 128 and not self.sizes[0] % 128, "padded rows must come in 128 elements"
            yield self.swizzle in _PADDED_SWIZZLES[element], "padded elements cannot have this swizzle"
            yield element is Element.B4_PADDED or not self.interleave, "6-bit elements cannot be interleaved"
        yield element is not Element.B4 or not self.sizes[0] % 2, "rows of 4-bit elements must be whole bytes"
        if self.pixels:
            count, lower, upper = self.pixels
            yield 0 < count <= 1024, f"a column must have from 1 to 1024 pixels, not {count}"
            limit = 1 << fields.CORNER_BITS[rank] - 1
            for corner in (*lower, *upper):
                yield -limit <= corner < limit, f"a corner must be from {-limit} to {limit - 1}, not {corner}"
            for size, low, high in zip(self.sizes[not self.interleave :], lower, upper, strict=False):
                yield int32.wrap(size + high) > low, "there is no pixel between the corners"
        yield self._box_bytes <= fields.LARGEST_BOX, "the box is larger than shared memory"

    def encoded(self) -> bytes:
        swizzle = min(self.swizzle, _SWIZZLE_128)
        values: dict[Field, int] = {
            fields.ADDRESS: self.address,
            fields.RANK: len(self.sizes),
            fields.ELEMENT: self._element,
            fields.INTERLEAVE: self.interleave,
            fields.SWIZZLE: swizzle,
            fields.FILLS_WITH_NAN: self.fill,
            fields.ROUNDS_TO_TF32: self.data_type in _TF32,
            fields.L2_PROMOTION: self.l2_promotion,
            fields.ATOMICITY: Atomicity(self.swizzle - swizzle),
            fields.BOX_BYTES: self._box_bytes,
            fields.SWIZZLE_PERIOD: 128 << swizzle if swizzle else CHUNK,
        }
        by_axis = {
            fields.SIZE: self.sizes,
            fields.STRIDE_LOW: [stride // CHUNK for stride in self.strides],
            fields.STRIDE_HIGH: [stride // CHUNK >> 32 for stride in self.strides],
            fields.BOX: self.box,
            fields.STEP: self.steps,
        }
        if self.pixels:
            values |= {fields.IS_IM2COL: 1, fields.PIXELS: self.pixels.in_column}
            bits = fields.CORNER_BITS[len(self.sizes)]
            by_axis[fields.LOWER_CORNER._replace(bits=bits)] = self.pixels.lower
            by_axis[fields.UPPER_CORNER._replace(bits=bits)] = self.pixels.upper
        values |= {field(axis): each for field, row in by_axis.items() for axis, each in enumerate(row)}
        whole = sum((value - field.bias & field.mask) << field.start for field, value in values.items())
        return whole.to_bytes(fields.MAP_BYTES, "little")


class TensorMap:
    """An argument for a `CUtensorMap`. It knows its array, so that a check can describe a copy instead."""

    def __init__(self, array: Any, encoding: Encoding) -> None:
        if reason := encoding.refusal(100):
            raise LaunchError(f"this tensor map cannot be made: {reason}")
        self.array, self.encoding = array, encoding


def tensor_map(array: Any, box: Sequence[int], swizzle: int = 0, nan_fill: bool = False) -> TensorMap:
    """A tensor map over an array, for a kernel that takes a `CUtensorMap` or one of Triton's descriptors.

    `box` is the shape of the tile that one copy moves. Its axes are in the array's order, whereas a copy's
    coordinates start with the last. `swizzle` is 0, 32, 64 or 128 bytes. A load fills what lies outside the
    array with zero, or else with NaN.
    """
    if not is_array(array):
        raise TypeError(f"a tensor map describes an array, and was given a {type(array).__name__}")
    view = view_of(array)
    if len(box) != len(view.shape):
        raise LaunchError(f"the array has {len(view.shape)} axes, and the box has {len(box)}")
    if swizzle not in _SWIZZLE_WIDTHS:
        raise LaunchError(f"a swizzle is 0, 32, 64 or 128 bytes wide, not {swizzle}")
    # The stride of an axis with one element is never used, so it may be anything.
    strides = [stride * (length > 1) for length, stride in zip(view.shape, view.strides, strict=True)]
    if strides and strides[-1] != view.dtype.size * (view.shape[-1] > 1):
        raise LaunchError("a tensor map needs an array whose last axis is contiguous")
    encoding = Encoding(
        _data_type(view.dtype),
        view.address,
        view.shape[::-1],
        strides[-2::-1],
        [operator.index(length) for length in reversed(box)],
        [1] * len(box),
        swizzle=_SWIZZLE_WIDTHS.index(swizzle),
        fill=nan_fill,
    )
    return TensorMap(array, encoding)


def _data_type(dtype: Scalar) -> int:
    letters = "BF" if dtype is bfloat16 else "F" if dtype.is_float else "S" if dtype.is_signed else "U"
    name = f"{letters}{8 * dtype.size}"
    return _DATA_TYPES.index(name if name in _DATA_TYPES else f"U{8 * dtype.size}")
