"""Round to any float format in any direction, using only the host's round-to-nearest.

Formats narrower than float64 are rounded from a float64 that is exact, or was rounded to odd and so still
tells on which side of every narrower number the exact value lies. Float64 results are rounded to nearest and
then moved by one step if they landed on the wrong side.
"""

from __future__ import annotations

import math

from gpusync.frontends.formats import BF16, F16, F32, F64, FORMATS, TF32, UE8M0, Format
from gpusync.ir.attributes import MathFunction
from gpusync.ir.numbers import Num
from gpusync.ir.types import (
    UNSIGNED,
    Scalar,
    bfloat16,
    float16,
    float32,
    float64,
    int64,
    uint8,
    uint16,
    uint32,
)

TO_INTEGER = {
    "rn": MathFunction.RINT,
    "rz": MathFunction.TRUNC,
    "rm": MathFunction.FLOOR,
    "rp": MathFunction.CEIL,
}
NATIVE_HALVES = {F16: float16, BF16: bfloat16}


def power_of_two(exponent: Num) -> Num:
    """2 to the power of an int64 or an int32, as a float of that size. The result must be a normal number."""
    type_ = float32 if exponent.type.bits == 32 else float64
    format_ = FORMATS[type_]
    return ((exponent + format_.bias) << format_.fraction_bits).view(type_)


def exponent_of(number: Num) -> Num:
    """A float's exponent as an integer of its size; one below the lowest for zero and the subnormals."""
    format_ = FORMATS[number.type]
    return ((number.signed & format_.infinity) >> format_.fraction_bits) - format_.bias


def widen(value: Num, format_: Format) -> Num:
    """The float32 or float64 that a register's value stands for."""
    if format_ in (F32, F64):
        return value
    if format_ in NATIVE_HALVES:
        return value.view(NATIVE_HALVES[format_]).to(float32)
    if format_ == TF32:
        return (value & 0xFFFFE000).view(float32)
    if format_ == UE8M0:
        power = (value.to(uint32) << F32.fraction_bits).view(float32).max(2.0**-UE8M0.bias)
        return value.eq(UE8M0.nan).pick(math.nan, power)
    # A narrower float's bits, put at the top of a float16's fraction, are off by a power of two.
    magnitude, sign = (value & format_.nan).to(uint16), (value & format_.sign).to(uint16)
    half = sign * (F16.sign // format_.sign) | magnitude << F16.fraction_bits - format_.fraction_bits
    number = widen(half, F16) * 2.0 ** (F16.bias - format_.bias)
    if format_.has_infinity or not format_.has_nan:
        return number
    return magnitude.eq(format_.nan).pick(math.nan, number)


def narrow(number: Num, format_: Format, mode: str = "rn", finite: bool = False) -> Num:
    """The register's value for a float32 or float64, with NaN made canonical. `finite` is `.satfinite`."""
    if (
        mode == "rn"
        and not finite
        and (format_ == F32 or (format_ in NATIVE_HALVES and number.type is float32))
    ):
        bits = number.is_nan.pick(format_.nan, number.to(NATIVE_HALVES.get(format_, float32)).unsigned)
    else:
        (bits,) = number.code.call(_round, number.to(float64), format_, mode, finite)
    return bits.view(float32) if format_ == F32 else bits


def _round(number: Num, format_: Format, mode: str, finite: bool) -> list[Num]:
    return [rounded_bits(number, format_, mode, finite)]


def rounded_bits(number: Num, format_: Format, mode: str = "rn", finite: bool = False) -> Num:
    """The bits of a float64 in any narrower format, or of a float32 in one with a narrower exponent."""
    lowest = 1 - format_.bias
    exponent = exponent_of(number).max(lowest).min(format_.bias + 2)
    steps = abs((number * power_of_two(format_.fraction_bits - exponent)).math(TO_INTEGER[mode]))
    # `steps` counts units in the last place. It includes the hidden bit, so a carry raises the exponent.
    magnitude = ((exponent - lowest) << format_.fraction_bits) + steps.min(2.0 ** (number.type.bits // 2)).to(
        exponent.type
    )
    negative = number.signed < 0
    limit = magnitude.like(format_.infinity - finite)
    if not finite and mode in ("rz", "rm", "rp"):
        limit -= (_towards_zero(mode, negative) & (abs(number) < math.inf)).to(limit.type)
    bits = number.is_nan.pick(format_.nan, magnitude.min(limit) | negative.pick(limit.like(format_.sign), 0))
    held = UNSIGNED.get(format_.sign.bit_length(), uint8)
    return bits.to(uint32) << 13 if format_ == TF32 else bits.to(held)


def _towards_zero(mode: str, negative: Num) -> Num:
    return negative.like(True) if mode == "rz" else negative if mode == "rp" else ~negative


def flush(value: Num, format_: Format) -> Num:
    """A register's value, with a subnormal replaced by the zero of its sign."""
    bits = value.unsigned
    return (bits & format_.infinity).eq(0).pick(bits & format_.sign, bits).view(value.type)


def narrow_flushing(number: Num, format_: Format, mode: str) -> Num:
    """`narrow` for `.ftz`. A result is flushed if it is subnormal even when rounded to full precision."""
    value, doubled = narrow(number, format_, mode), narrow(number * 2, format_, mode).unsigned
    tiny = (doubled & format_.nan) < 2 << format_.fraction_bits
    return tiny.pick((doubled & format_.sign).view(value.type), value)


def two_sum(a: Num, b: Num) -> tuple[Num, Num]:
    """The rounded sum and what rounding lost (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def sum_to_odd(a: Num, b: Num, mode: str) -> Num:
    """The sum of two float64, rounded to odd, for `narrow` to round in `mode`."""
    if mode == "rm":  # Only when rounding down is x - x a negative zero.
        return -sum_to_odd(-a, -b, "rp")
    total, error = two_sum(a, b)
    overshot = ((total.signed ^ error.signed) < 0).to(int64)
    return (abs(error) > 0).pick(((total.signed - overshot) | 1).view(float64), total)


def saturate(number: Num, type_: Scalar) -> Num:
    """Clamp an integer to the range of `type_`, and convert it."""
    if type_.min > number.type.min:
        number = number.max(type_.min)
    if type_.max < number.type.max:
        number = number.min(type_.max)
    return number.to(type_)


def integer_for_rounding(number: Num, is_final: bool, mode: str) -> Num:
    """An integer as a float64. With `is_final` it is rounded in `mode`, and otherwise to odd for `narrow`."""
    if number.type.bits < 64:
        return number.to(float64)
    high, low = (number & -1 << 32).to(float64), number.to(uint32).to(float64)
    return directed("fma", mode, high, high.like(1), low) if is_final else sum_to_odd(high, low, "rn")


def directed(operation: str, mode: str, *operands: Num) -> Num:
    """The float64 `fma`, `div` or `sqrt` of the operands, rounded in mode rz, rm or rp."""
    return operands[0].code.call(_directed, operation, mode, *operands)[0]


def _directed(operation: str, mode: str, *operands: Num) -> list[Num]:
    a, zero = operands[0], operands[0].like(0)
    if operation == "fma":
        _, b, c = operands
        nearest = -(-a).math(MathFunction.FMA, b, -c) if mode == "rm" else a.math(MathFunction.FMA, b, c)
        excess = -_residual(a, b, c, nearest)
    elif operation == "div":
        nearest = a / operands[1]
        excess = _residual(nearest, operands[1], -a, zero) * a.like(1).math(
            MathFunction.COPYSIGN, operands[1]
        )
    else:
        nearest = a.math(MathFunction.SQRT)
        excess = _residual(nearest, nearest, -a, zero)
    negative = nearest.signed < 0
    too_far = abs(nearest).eq(math.inf) | negative.pick(excess < 0, excess > 0)
    too_near = (abs(nearest) < math.inf) & negative.pick(excess > 0, excess < 0)
    step = _towards_zero(mode, negative).pick(-too_far.to(int64), too_near.to(int64))
    ordinary = ~nearest.is_nan & (operands[1].ne(0) if operation == "div" else True)
    for operand in operands:
        ordinary &= abs(operand) < math.inf
    return [ordinary.pick((nearest.signed + step).view(float64), nearest)]


def _residual(a: Num, b: Num, c: Num, d: Num) -> Num:
    """A number with the sign of the exact a * b + c - d, where d is zero or near a * b + c."""
    (a, a_exponent), (b, b_exponent), (c, c_exponent), (d, d_exponent) = map(_normalised, (a, b, c, d))
    top = (a_exponent + b_exponent).max(c_exponent)

    def scaled(fraction: Num, exponent: Num) -> Num:
        # Of a term this far below the largest, only the sign counts.
        return fraction * power_of_two((exponent - top).max(-400).min(400))

    a = scaled(a, a_exponent + b_exponent)
    # Shewchuk's expansion: terms that do not overlap, smallest first. The last nonzero one has the sum's
    # sign.
    terms = [a.math(MathFunction.FMA, b, -(a * b)), a * b]
    for addend in (scaled(c, c_exponent), -scaled(d, d_exponent)):
        for position, term in enumerate(terms):
            addend, terms[position] = two_sum(addend, term)
        terms.append(addend)
    result = terms[0]
    for term in terms[1:]:
        result = term.eq(0).pick(result, term)
    return result


def _normalised(number: Num) -> tuple[Num, Num]:
    """A fraction of magnitude from 1 to 2 and its exponent, or zero and an exponent below any other."""
    tiny = abs(number) < 2.0**-900
    lifted = tiny.pick(number * 2.0**200, number)
    fraction = ((lifted.unsigned & ~F64.infinity) | F64.bias << 52).view(float64)
    exponent = tiny.pick(exponent_of(lifted) - 200, exponent_of(lifted))
    return number.eq(0).pick(number, fraction), number.eq(0).pick(-5000, exponent)
