"""The inverse and the scaled error functions, of float64, which the host's maths library lacks."""

from __future__ import annotations

import math

from gpusync.ir.attributes import MathFunction
from gpusync.ir.numbers import Num

_HALF_ROOT_PI = math.sqrt(math.pi) / 2
_ASYMPTOTIC = 25
"""From here on, eight terms of the asymptotic series are exact. A little further, `erfc` underflows."""
_NEWTON_STEPS = 7


def erfcx(x: Num) -> Num:
    """exp(x * x) * erfc(x)."""
    square = x * x
    lost = (square < math.inf).pick(x.math(MathFunction.FMA, x, -square), 0)
    near = square.math(MathFunction.EXP) * (lost + 1).max(0.5) * x.math(MathFunction.ERFC)
    series = x.like(1)
    for odd in range(15, 0, -2):
        series = 1 - series * (odd / 2) / square
    return (x < _ASYMPTOTIC).pick(near, series / x / (2 * _HALF_ROOT_PI))


def erfinv(p: Num) -> Num:
    return p.code.call(_inverse, p, 1 - abs(p))[0]


def erfcinv(q: Num) -> Num:
    return q.code.call(_inverse, 1 - q, (q > 1).pick(2 - q, q))[0]


def _inverse(p: Num, tail: Num) -> list[Num]:
    """The x with erf(x) = p and erfc(|x|) = tail. Of the two, the one nearer to zero must be exact."""
    code, is_central, goal = p.code, tail > 0.5, tail.math(MathFunction.LOG)
    # Newton's method approaches the root from one side, since erf and log(erfc) are concave.
    x = code.variable(is_central.pick(0, (-goal).math(MathFunction.SQRT)))
    with code.repeat(_NEWTON_STEPS):
        scaled = erfcx(x)
        central = (abs(p) - x.math(MathFunction.ERF)) * (x * x).math(MathFunction.EXP)
        outer = (scaled.math(MathFunction.LOG) - x * x - goal) * scaled
        x.assign(x + is_central.pick(central, outer) * _HALF_ROOT_PI)
    return [tail.eq(0).pick(math.inf, x).math(MathFunction.COPYSIGN, p)]
