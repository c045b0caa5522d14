"""The geometric functions. The `fast_` ones are as exact as the others."""

from __future__ import annotations

import functools
import math

from gpusync.frontends.llvm.calls.table import Call
from gpusync.frontends.llvm.opencl.table import function, numbers_of
from gpusync.frontends.llvm.types import Kind
from gpusync.frontends.llvm.values import Typed
from gpusync.ir.attributes import MathFunction
from gpusync.ir.numbers import Num
from gpusync.ir.types import float64


def _points(call: Call, *points: Typed) -> list[list[Num]]:
    if any(each.require(Kind.FLOAT).type is not points[0].type for each in points):
        raise call.mismatch()
    return [numbers_of(call, each) for each in points]


def _dot(a: list[Num], b: list[Num]) -> Num:
    total = a[0] * b[0]
    for x, y in zip(a[1:], b[1:], strict=True):
        total = x.math(MathFunction.FMA, y, total)
    return total


def _length(point: list[Num]) -> Num:
    """No square may overflow or vanish on the way."""
    if point[0].type is float64:
        return functools.reduce(lambda a, b: a.math(MathFunction.HYPOT, b), map(abs, point))
    wide = [each.to(float64) for each in point]
    return _dot(wide, wide).math(MathFunction.SQRT)


@function("dot", "any any")
def dot(call: Call, a: Typed, b: Typed) -> Num:
    return _dot(*_points(call, a, b))


@function("cross", "any any")
def cross(call: Call, a: Typed, b: Typed) -> list[Num]:
    x, y = _points(call, a, b)
    if len(x) not in (3, 4):
        raise call.mismatch()
    return [x[i] * y[j] - x[j] * y[i] for i, j in ((1, 2), (2, 0), (0, 1))] + [x[0].like(0)] * (len(x) - 3)


@function("(?:fast_)?length", "any")
def length(call: Call, point: Typed) -> Num:
    return _length(*_points(call, point))


@function("(?:fast_)?distance", "any any")
def distance(call: Call, a: Typed, b: Typed) -> Num:
    return _length([x - y for x, y in zip(*_points(call, a, b), strict=True)])


@function("(?:fast_)?normalize", "any")
def normalize(call: Call, point: Typed) -> list[Num]:
    """Zeros stay as they are. Beside an infinity, which counts as 1, every finite element is 0."""
    (given,) = _points(call, point)
    wide = [each.to(float64) for each in given]
    largest = functools.reduce(Num.max, map(abs, wide))
    scaled = [abs(x).eq(math.inf).pick(x.like(1).math(MathFunction.COPYSIGN, x), x / largest) for x in wide]
    size = _dot(scaled, scaled).math(MathFunction.SQRT)
    is_zero = functools.reduce(Num.__and__, (each.eq(0) for each in wide))
    return [is_zero.pick(old, new / size) for old, new in zip(wide, scaled, strict=True)]
