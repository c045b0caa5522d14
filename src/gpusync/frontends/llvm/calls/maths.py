"""Functions of floats: LLVM's intrinsics, and AMD's maths library, which is never linked.

They are computed by the host's maths library, or from its functions in float64, so their last bits may differ
from a GPU's.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from gpusync.frontends.formats import F16, F32
from gpusync.frontends.llvm import accesses
from gpusync.frontends.llvm.arithmetic import float_remainder
from gpusync.frontends.llvm.calls.error_functions import erfcinv, erfcx, erfinv
from gpusync.frontends.llvm.calls.table import Call, builtin, each_element, elementwise, numbers_as
from gpusync.frontends.llvm.types import DOUBLE, FLOAT, HALF, I32, Kind, Type
from gpusync.frontends.llvm.values import Typed, as_float, from_float
from gpusync.frontends.refusals import Unsupported
from gpusync.frontends.rounding import directed, exponent_of, integer_for_rounding, narrow, power_of_two
from gpusync.ir.attributes import MathFunction
from gpusync.ir.numbers import Num
from gpusync.ir.types import float32, float64, int32, int64

Function = Callable[..., Num]
ROUNDINGS = {"rte": "rn", "rtz": "rz", "rtn": "rm", "rtp": "rp"}


def _host(name: str) -> Function:
    return lambda a, *others: a.math(MathFunction(name), *others)


_copysign, _floor, _trunc, _rint, _sqrt = map(_host, ["copysign", "floor", "trunc", "rint", "sqrt"])


def _in_float64(function: Function) -> Function:
    return lambda *numbers: function(*(each.to(float64) for each in numbers)).to(numbers[0].type)


def _reciprocal(a: Num) -> Num:
    return a.like(1) / a


def _round(a: Num) -> Num:
    whole = _trunc(a)
    return (abs(a - whole) >= 0.5).pick(whole + _copysign(a.like(1), a), whole)


def _sine_of_half_turns(a: Num, quarter_turns: int) -> Num:
    """sin(pi * a), advanced by `quarter_turns`. The reduction is exact, so that the zeros are too."""
    zero = a.like(0) if quarter_turns else _copysign(a.like(0), a)
    a = (abs(a) >= 2.0**53).pick(a * 0, a)
    steps = _rint(a * 2)
    angle = (a - steps * 0.5) * math.pi
    quadrant = ((steps - _floor(steps * 0.25) * 4).to(int32) + quarter_turns) & 3
    value = (quadrant & 1).eq(0).pick(_host("sin")(angle), _host("cos")(angle))
    return value.eq(0).pick(zero, (quadrant < 2).pick(value, -value))


def _power_by_logarithm(a: Num, b: Num) -> Num:
    """OpenCL's `powr`, which has no value where `b * log(a)` has none."""
    return (b * _host("log")(a)).is_nan.pick(math.nan, _host("pow")(abs(a), b))


def _remainder(a: Num, b: Num) -> Num:
    """IEEE's remainder, for which the quotient is rounded to the nearest integer, with ties to even."""
    divisor = abs(b)
    left = float_remainder(abs(a), divisor * 2)
    once = left - divisor
    left = (left * 2 > divisor).pick((once * 2 >= divisor).pick(once - divisor, once), left)
    return left * _copysign(a.like(1), a)


def _remainder_and_quotient(a: Num, b: Num) -> tuple[Num, Num]:
    """Only the quotient's sign and its low seven bits are given."""
    left = _remainder(a, b)
    size = abs(b).to(float64)
    reduced = float_remainder(abs(a).to(float64), size * 128)
    count = _rint(reduced / size - (left * _copysign(a.like(1), a)).to(float64) / size)
    bits = count.to(int32) & 127
    return left, ((a.signed ^ b.signed) < 0).pick(-bits, bits)


def _length(*sides: Num) -> Num:
    return functools.reduce(_host("hypot"), sides)


def _next_after(a: Num, b: Num) -> Num:
    outwards = (b > a).eq(a > 0)
    moved = (a.signed + outwards.pick(a.signed.like(1), -1)).view(a.type)
    smallest = _copysign(a.signed.like(1).view(a.type), b)
    return a.eq(b).pick(b, a.eq(0).pick(smallest, moved))


def _with_nans(function: Function) -> Function:
    return lambda a, b: (a.is_nan | b.is_nan).pick(a + b, function(a, b))


def _is_finite(a: Num) -> Num:
    return abs(a) < math.inf


def fraction_and_exponent(a: Num) -> tuple[Num, Num]:
    """C's `frexp`."""
    wide = a.to(float64)
    is_tiny = abs(wide) < 2.0**-900
    exponent = is_tiny.pick(exponent_of(wide * 2.0**200) - 199, exponent_of(wide) + 1)
    exponent = (a.ne(0) & _is_finite(a)).pick(exponent, 0)
    return scaled(a, -exponent), exponent.to(int32)


def scaled(a: Num, exponent: Num) -> Num:
    """C's `ldexp`. Only the last of the three steps can round, unless the result is far below a subnormal."""
    exponent = exponent.to(int64).max(-3000).min(3000)
    last = exponent.max(-1000).min(1000)
    middle = (exponent - last).max(-1000).min(1000)
    return (
        a.to(float64) * power_of_two(exponent - last - middle) * power_of_two(middle) * power_of_two(last)
    ).to(a.type)


def _integer_logarithm(a: Num) -> Num:
    exponent = fraction_and_exponent(a)[1] - 1
    return a.eq(0).pick(-int32.max, _is_finite(a).pick(exponent, int32.max))


FUNCTIONS: dict[str, tuple[Function, str]] = {
    **{each.value: (_host(each.value), "float " * each.arity) for each in MathFunction},
    **{
        name: (function, "float")
        for names, function in {
            "nearbyint roundeven": _rint,
            "round": _round,
            "recip rcp": _reciprocal,
            "canonicalize": lambda a: a,
            "rsqrt rsq": _in_float64(lambda a: _reciprocal(_sqrt(a))),
            "rcbrt": _in_float64(lambda a: _reciprocal(_host("cbrt")(a))),
            "exp10": _in_float64(lambda a: _host("pow")(a.like(10), a)),
            "sinpi": _in_float64(lambda a: _sine_of_half_turns(a, 0)),
            "cospi": _in_float64(lambda a: _sine_of_half_turns(a, 1)),
            "tanpi": _in_float64(lambda a: _sine_of_half_turns(a, 0) / _sine_of_half_turns(a, 1)),
            "ncdf": _in_float64(lambda a: _host("erfc")(a * -math.sqrt(0.5)) * 0.5),
            "ncdfinv": _in_float64(lambda a: erfcinv(a * 2) * -math.sqrt(2)),
            "erfinv": _in_float64(erfinv),
            "erfcinv": _in_float64(erfcinv),
            "erfcx": _in_float64(erfcx),
            "ilogb": _integer_logarithm,
            "logb": lambda a: (a.ne(0) & _is_finite(a)).pick(
                _integer_logarithm(a).to(a.type), _host("log")(abs(a))
            ),
            "isnan": lambda a: a.is_nan,
            "isinf": lambda a: abs(a).eq(math.inf),
            "isfinite": _is_finite,
            "signbit": lambda a: a.signed < 0,
        }.items()
        for name in names.split()
    },
    **{
        name: (function, "float float")
        for names, function in {
            "fmin minnum minimumnum": Num.min,
            "fmax maxnum maximumnum": Num.max,
            "minimum": _with_nans(Num.min),
            "maximum": _with_nans(Num.max),
            "fdim": lambda a, b: (a <= b).pick(0, a - b),
            "fmod": float_remainder,
            "remainder": _remainder,
            "nextafter": _with_nans(_next_after),
            "powr": _power_by_logarithm,
            "scalb": _with_nans(lambda a, b: scaled(a, _rint(b))),
            "divide": operator.truediv,
        }.items()
        for name in names.split()
    },
    **dict.fromkeys(["fmuladd", "mad"], (_host("fma"), "float float float")),
    "fmed3": (lambda a, b, c: a.min(b).max(a.max(b).min(c)), "float float float"),
    **{f"len{count}": (_in_float64(_length), "float " * count) for count in (3, 4)},
    **{
        name: (_in_float64(lambda *sides: _reciprocal(_length(*sides))), "float " * count)
        for count, name in enumerate(["rhypot", "rlen3", "rlen4"], 2)
    },
    **dict.fromkeys(["ldexp", "scalbn"], (scaled, "float signed")),
    **dict.fromkeys(["powi", "pown"], (_in_float64(_host("pow")), "float signed")),
}
"""By its name in LLVM or in AMD's library, each function and its parameters, as `elementwise` has them."""
_NAMES = "|".join(FUNCTIONS)


@builtin(rf"llvm.(?:amdgcn.(?=rcp|rsq|sqrt|exp2|fmed3))?({_NAMES})", "...")
@builtin(rf"__ocml_(?:native_)?({_NAMES})_2?f\d\d", "...")
def function_of_floats(call: Call, name: str, *arguments: Typed) -> Typed:
    function, parameters = FUNCTIONS[name]
    is_half = bool(arguments) and arguments[0].type.element.bits == 16
    if is_half and name == "nextafter":
        raise Unsupported(call.name)
    # A fused product of 16-bit floats must be rounded only once.
    wide = is_half and name in ("fma", "fmuladd", "mad")
    return each_element(
        call, (lambda *all_: function(*(x.to(float64) for x in all_))) if wide else function, parameters
    )


@elementwise("llvm.amdgcn.log", "float")
def binary_logarithm(a: Num) -> Num:
    return _host("log2")(a)


@elementwise("llvm.amdgcn.(sin|cos)", "float")
def sine_of_turns(name: str, a: Num) -> Num:
    return FUNCTIONS[f"{name}pi"][0](a * 2)


@elementwise("llvm.amdgcn.fract", "float")
def fraction(a: Num) -> Num:
    return (a - _floor(a)).min((a.like(1).signed - 1).view(a.type))


@elementwise("llvm.frexp", "float")
def split_exponent(a: Num) -> tuple[Num, Num]:
    return fraction_and_exponent(a)


@elementwise("llvm.amdgcn.frexp.(mant|exp)", "float")
def part_of_float(part: str, a: Num) -> Num:
    return fraction_and_exponent(a)[part == "exp"]


@elementwise("llvm.l?l(round|rint)", "float")
def nearest_integer(name: str, a: Num) -> Num:
    return FUNCTIONS[name][0](a).to(int64)


def fraction_and_whole(a: Num) -> tuple[Num, Num]:
    """C's `modf`."""
    return _copysign(abs(a).eq(math.inf).pick(0, a - _trunc(a)), a), _trunc(a)


PAIRS: dict[str, Callable[..., tuple[Num, Num]]] = {
    "remquo": _remainder_and_quotient,
    "frexp": fraction_and_exponent,
    "modf": fraction_and_whole,
    "sincos": lambda a: (_host("sin")(a), _host("cos")(a)),
    "sincospi": lambda a: (FUNCTIONS["sinpi"][0](a), FUNCTIONS["cospi"][0](a)),
}
"""The functions that give a second result through a pointer."""


@elementwise("llvm.(modf|sincos|sincospi)", "float")
def two_results(name: str, a: Num) -> tuple[Num, Num]:
    return PAIRS[name](a)


@builtin(r"__ocml_(frexp|modf|sincos|sincospi)_f\d\d", "any ptr")
@builtin(r"__ocml_(remquo)_f\d\d", "any any ptr")
def second_result_in_memory(call: Call, name: str, *arguments: Typed) -> Num:
    (*operands, address), leaf = arguments, call.result
    if leaf.kind is not Kind.FLOAT or any(each.type is not leaf for each in operands):
        raise call.mismatch()
    first, second = PAIRS[name](*(as_float(each.one, leaf) for each in operands))
    stored = (
        Typed(leaf, [from_float(second, leaf)]) if second.type.is_float else Typed(I32, [second.unsigned])
    )
    accesses.store(address, stored, stored.type.alignment)
    return first


@builtin(rf"__ocml_(add|sub|mul|div|sqrt|fma)_({'|'.join(ROUNDINGS)})_f(?:32|64)", "...")
def rounded(call: Call, operation: str, rounding: str, *arguments: Typed) -> Typed:
    count = {"sqrt": 1, "fma": 3}.get(operation, 2)
    return each_element(call, functools.partial(_rounded, operation, ROUNDINGS[rounding]), "float " * count)


def _rounded(operation: str, mode: str, *operands: Num) -> Num:
    """A float32 is rounded twice in one direction, which is the same as rounding it once."""
    a, b = operands[0], operands[-1]
    if operation in ("add", "sub"):
        operation, operands = "fma", (a, a.like(1), b if operation == "add" else -b)
    elif operation == "mul":
        operation, operands = "fma", (a, b, a.like(0.0 if mode == "rm" else -0.0))
    if mode == "rn":
        return a / b if operation == "div" else _host(operation)(*operands)
    result = directed(operation, mode, *(each.to(float64) for each in operands))
    return narrow(result, F32, mode) if a.type is float32 else result


def to_float(number: Num, leaf: Type, rounding: str | None) -> Num:
    """Convert a number to the float `leaf`, as a register holds it. The default rounding is to nearest."""
    mode = ROUNDINGS[rounding or "rte"]
    if mode == "rn" and (number.type.is_float or leaf is not HALF):
        return from_float(number, leaf)
    wide = number.to(float64) if number.type.is_float else integer_for_rounding(number, leaf is DOUBLE, mode)
    return wide if leaf is DOUBLE else narrow(wide, F16 if leaf is HALF else F32, mode)


@builtin(rf"__ocml_cvt({'|'.join(ROUNDINGS)})_f\d\d_([fsu])\d\d", "any")
def convert(call: Call, rounding: str, kind: str, value: Typed) -> Typed:
    if call.result not in (HALF, FLOAT, DOUBLE) or value.type.length != 1:
        raise call.mismatch()
    (number,) = numbers_as(call, {"f": "float", "s": "signed", "u": "unsigned"}[kind], value)
    return Typed(call.result, [to_float(number, call.result, rounding)])


@builtin("llvm.is.fpclass", "any constant")
def is_of_class(call: Call, value: Typed, classes: int) -> list[Num]:
    """The classes are the two kinds of NaN, and then those of numbers from minus to plus infinity."""
    smallest_normal = {"half": 2.0**-14, "double": 2.0**-1022}.get(value.type.element.name, 2.0**-126)

    def test(part: Num) -> Num:
        a = as_float(part, value.type.element)
        size = sum(
            (each.to(int32) for each in (abs(a) >= smallest_normal, ~_is_finite(a))), a.ne(0).to(int32)
        )
        is_quiet = ((a.signed >> (22 if a.type is float32 else 51)) & 1).to(int32)
        position = a.is_nan.pick(is_quiet, (a.signed < 0).pick(5 - size, size + 6))
        return (position.like(classes) >> position & 1).ne(0)

    return [*map(test, value.require(Kind.FLOAT).parts)]


@builtin("(?:__ockl_|llvm.amdgcn.)fdot2(?:.f32.bf16)?", "any any float i1")
def dot_product(call: Call, a: Typed, b: Typed, start: Num, clamps: Num) -> Num:
    leaf = a.require(Kind.FLOAT).type.element
    if a.type is not b.type or leaf.bits != 16:
        raise call.mismatch()
    total = sum((as_float(x, leaf) * as_float(y, leaf) for x, y in zip(a.parts, b.parts, strict=True)), start)
    return clamps.pick(total.max(0).min(1), total)
