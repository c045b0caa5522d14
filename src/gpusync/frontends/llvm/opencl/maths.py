"""The maths, common and relational functions. The `native_` and `half_` ones are as exact as the rest."""

from __future__ import annotations

import math
from collections.abc import Callable

from gpusync.frontends.llvm import accesses
from gpusync.frontends.llvm.arithmetic import compare_floats, float_remainder, quotient
from gpusync.frontends.llvm.calls import maths
from gpusync.frontends.llvm.calls.maths import FUNCTIONS, PAIRS
from gpusync.frontends.llvm.calls.table import Call
from gpusync.frontends.llvm.opencl.table import componentwise, function, numbers_of, truths, widened
from gpusync.frontends.llvm.types import I32, Kind, shaped_like
from gpusync.frontends.llvm.values import Typed, from_float
from gpusync.ir.attributes import MathFunction
from gpusync.ir.numbers import Num
from gpusync.ir.types import float32, float64, int32, int64

_CLASSES = {"isnan": 0b11, "isinf": 0b1000000100, "isfinite": 0b0111111000, "isnormal": 0b0100001000}
"""As `llvm.is.fpclass` numbers them."""
_PREDICATES = {
    "isequal": "oeq",
    "isnotequal": "une",
    "isgreater": "ogt",
    "isgreaterequal": "oge",
    "isless": "olt",
    "islessequal": "ole",
    "islessgreater": "one",
    "isordered": "ord",
    "isunordered": "uno",
}


def _computed(name: str, *numbers: Num) -> Num:
    return FUNCTIONS[name][0](*numbers)


def _with_sign(size: Num | float, sign: Num) -> Num:
    return sign.like(size).math(MathFunction.COPYSIGN, sign)


@function(f"({'|'.join(_CLASSES)})", "any")
def is_of_class(call: Call, name: str, a: Typed) -> list[Num]:
    return truths(call, maths.is_of_class(call, a, _CLASSES[name]))


@function(f"({'|'.join(_PREDICATES)})", "any any")
def compare(call: Call, name: str, a: Typed, b: Typed) -> list[Num]:
    if a.type is not b.type:
        raise call.mismatch()
    return truths(call, compare_floats(_PREDICATES[name], a, b).parts)


@function("signbit", "any")
def sign_bit(call: Call, a: Typed) -> list[Num]:
    return truths(call, [part.signed < 0 for part in a.require(Kind.FLOAT).parts])


@componentwise("ilogb", "float")
def integer_logarithm(a: Num) -> Num:
    return a.eq(0).pick(int32.min, _computed("ilogb", a))


@function(f"(?:native_|half_)?({'|'.join(FUNCTIONS)})", "...")
def function_of_floats(call: Call, name: str, *arguments: Typed) -> Typed:
    """The functions of AMD's library. Any that is declared above under the same name takes precedence."""
    call = widened(call)
    return maths.function_of_floats(call, name, *call.arguments)


@componentwise("(acos|asin|atan)pi", "float")
@componentwise("(atan2)pi", "float float")
def in_half_turns(name: str, *numbers: Num) -> Num:
    return _computed(name, *(each.to(float64) for each in numbers)) / math.pi


@componentwise("(max|min)mag", "float float")
def by_magnitude(name: str, a: Num, b: Num) -> Num:
    wins, tie = (Num.__gt__, a.max(b)) if name == "max" else (Num.__lt__, a.min(b))
    return wins(abs(a), abs(b)).pick(a, wins(abs(b), abs(a)).pick(b, tie))


@componentwise("rootn", "float signed")
def root(a: Num, degree: Num) -> Num:
    """The root's power of two is found exactly, so that rounding 1 / degree does no harm."""
    a, is_odd = a.to(float64), (degree & 1).ne(0)
    power = quotient(maths.fraction_and_exponent(a)[1].to(int64), degree.to(int64))
    rest = maths.scaled(abs(a), -power * degree.to(int64))
    size = maths.scaled(rest.math(MathFunction.POW, a.like(1) / degree.to(float64)), power)
    return (degree.eq(0) | ((a < 0) & ~is_odd)).pick(math.nan, is_odd.pick(_with_sign(size, a), size))


@componentwise("nan", "unsigned")
def not_a_number(payload: Num) -> Num:
    return payload.code.constant(float32, math.nan)


@componentwise("(degrees|radians)", "float")
def angle(unit: str, a: Num) -> Num:
    return a.to(float64) * (180 / math.pi if unit == "degrees" else math.pi / 180)


@componentwise("mix", "float float float")
def mix(a: Num, b: Num, share: Num) -> Num:
    return (b - a).math(MathFunction.FMA, share, a)


@componentwise("step", "float float")
def step(edge: Num, a: Num) -> Num:
    return (a < edge).pick(a.like(0), 1)


@componentwise("smoothstep", "float float float")
def smooth_step(low: Num, high: Num, a: Num) -> Num:
    share = ((a - low) / (high - low)).max(0).min(1)
    return share * share * (3 - share * 2)


@componentwise("sign", "float")
def sign(a: Num) -> Num:
    return a.is_nan.pick(0, a.eq(0).pick(a, _with_sign(1, a)))


def _fraction_and_floor(a: Num) -> tuple[Num, Num]:
    special = a.eq(0) | a.is_nan
    fraction = special.pick(a, abs(a).eq(math.inf).pick(_with_sign(0, a), maths.fraction(a)))
    return fraction, a.math(MathFunction.FLOOR)


def _log_gamma_and_sign(a: Num) -> tuple[Num, Num]:
    """Below zero, the gamma function changes its sign at each whole number, where it has none."""
    floor = a.math(MathFunction.FLOOR)
    is_negative = (a < 0) & float_remainder(floor, a.like(2)).ne(0)
    sign = is_negative.pick(a.code.constant(int32, -1), 1)
    return a.math(MathFunction.LGAMMA), ((a <= 0) & a.eq(floor)).pick(0, sign)


_PAIRS: dict[str, Callable[..., tuple[Num, Num]]] = {
    **PAIRS,
    "fract": _fraction_and_floor,
    "lgamma_r": _log_gamma_and_sign,
}


@function("(frexp|modf|sincos|fract|lgamma_r)", "any ptr")
@function("(remquo)", "any any ptr")
def second_result_in_memory(call: Call, name: str, *arguments: Typed) -> list[Num]:
    *operands, address = arguments
    type_ = operands[0].require(Kind.FLOAT).type
    if operands[-1].type is not type_:
        raise call.mismatch()
    firsts, seconds = zip(*map(_PAIRS[name], *(numbers_of(call, each) for each in operands)), strict=True)
    if seconds[0].type.is_float:
        stored = Typed(type_, [from_float(each, type_.element) for each in seconds])
    else:
        stored = Typed(shaped_like(type_, I32), [each.unsigned for each in seconds])
    accesses.store(address, stored, stored.type.alignment)
    # The largest fraction below 1 would round up to it as a half.
    is_half = name == "fract" and type_.element.bits == 16
    return [(each > 1 - 2**-11).pick(1 - 2**-11, each) if is_half else each for each in firsts]
