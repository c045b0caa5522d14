"""Float functions that trade their last bits for speed. For float64 they are the ordinary ones.

docs/reference.md states each error, which follows from that of the operation APPROXIMATE.
"""

from __future__ import annotations

import math
from typing import Any

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import dtype_of, f32, has, instruction
from gpusync.ir.attributes import Approximation
from gpusync.ir.ops import Op

SMALLEST_NORMAL = 2.0**-126
LOG2_E = math.log2(math.e)


@function
def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`, within 2.5 units in the last place."""
    dtype = dtype_of(x * 1.0)
    if dtype.itemsize == 8:
        return 1 / math.sqrt(x)
    # The instruction would take a subnormal for zero.
    single = f32(x)
    is_tiny = abs(single) < SMALLEST_NORMAL
    root = _approximate(Approximation.RSQRT, single * 2.0**24 if is_tiny else single)
    return dtype(root * 2.0**12 if is_tiny else root)


@function
def fast_divide(a: Any, b: Any) -> Any:
    """`a / b`, within 2.5 units in the last place if `abs(b)` is from 2**-126 to 2**126."""
    dtype = dtype_of(a / b)
    if dtype.itemsize == 8:
        return a / b
    return dtype(f32(a) * _approximate(Approximation.RECIPROCAL, f32(b)))


@function
def fast_exp(x: Any) -> Any:
    """`exp(x)`, within `3 + 1.25 * abs(x)` units in the last place. A result below 2**-126 may be zero."""
    dtype = dtype_of(x * 1.0)
    if dtype.itemsize == 8:
        return math.exp(x)
    return dtype(_approximate(Approximation.EXP2, f32(x) * LOG2_E))


@function
def _approximate(which: Approximation, x: Any) -> Any:
    """A target that lacks the instruction also flushes subnormals, so that it shows what a GPU gives."""
    if has("approximate"):
        return instruction(Op.APPROXIMATE, f32, x, attribute=which)
    if which is Approximation.RSQRT:
        return 1 / math.sqrt(_flushed(x))
    return _flushed(math.exp2(x) if which is Approximation.EXP2 else 1 / _flushed(x))


@function
def _flushed(x: Any) -> Any:
    return x * 0 if abs(x) < SMALLEST_NORMAL else x
