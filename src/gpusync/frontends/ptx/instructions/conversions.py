"""`cvt` (PTX ISA 9.7.9.21 and 9.7.9.22)."""

from __future__ import annotations

import math

from gpusync.frontends.formats import BF16, F16, F32, F64, TF32
from gpusync.frontends.ptx.forms import Form, computes
from gpusync.frontends.ptx.instructions.floats import ROUNDINGS, clamp, format_of, outlined
from gpusync.frontends.rounding import (
    TO_INTEGER,
    flush,
    integer_for_rounding,
    narrow,
    narrow_flushing,
    saturate,
    widen,
)
from gpusync.ir.numbers import Num, join
from gpusync.ir.types import float64

INTEGERS = "u8|u16|u32|u64|s8|s16|s32|s64"
INTEGRAL = {f"{mode}i": function for mode, function in TO_INTEGER.items()}
INTEGRAL_ROUNDINGS = "|".join(INTEGRAL)


def _source(form: Form, a: Num) -> Num:
    """The float to convert. `.ftz` flushes a float32 source, though on an H100 not on the way to f16."""
    if "ftz" in form and format_of(form) == F32 and form.type.format != F16:
        a = narrow(flush(a, F32), F32)
    number = widen(a, format_of(form))
    return number.math(INTEGRAL[whole]) if (whole := form.which(INTEGRAL)) else number


def _result(form: Form, number: Num) -> Num:
    format_, number, mode = form.type.format, clamp(form, number), form.which(TO_INTEGER, "rn")
    assert format_
    if format_ == F64:
        return number.to(float64)
    if "ftz" in form and format_ == F32:
        return narrow_flushing(number, F32, mode)
    return narrow(number, format_, mode, "satfinite" in form)


@computes(f"cvt {{sat}} {INTEGERS} {INTEGERS}")
def integer_to_integer(form: Form, a: Num) -> Num:
    return saturate(a, form.type.scalar) if "sat" in form else a.to(form.type.scalar)


@computes(
    f"cvt {INTEGRAL_ROUNDINGS} {{ftz}} {{sat}} {INTEGERS} f32",
    f"cvt {INTEGRAL_ROUNDINGS} {{sat}} {INTEGERS} f16|f64",
    f"cvt {INTEGRAL_ROUNDINGS} {INTEGERS} bf16",
)
def float_to_integer(form: Form, a: Num) -> Num:
    number, type_ = _source(form, a), form.type.scalar
    if 64 in (type_.bits, a.type.bits):
        return number.is_nan.pick(1 << type_.bits - 1, number.to(type_))
    return number.to(type_)


@computes(
    f"cvt {ROUNDINGS} {{ftz}} {{sat}} f32 {INTEGERS}",
    f"cvt {ROUNDINGS} {{sat}} f16|f64 {INTEGERS}",
    f"cvt {ROUNDINGS} bf16 {INTEGERS}",
)
def integer_to_float(form: Form, a: Num) -> Num:
    mode, type_ = form.which(TO_INTEGER), form.type.scalar
    if mode == "rn" and type_.is_float:
        return clamp(form, a.to(type_))
    return _result(form, integer_for_rounding(a, type_ is float64, mode))


@computes(
    f"cvt {{{INTEGRAL_ROUNDINGS}}} {{ftz}} {{sat}} f32 f32",
    f"cvt {{{INTEGRAL_ROUNDINGS}}} {{sat}} f64 f64",
    f"cvt {{{INTEGRAL_ROUNDINGS}}} {{sat}} f16 f16",
    f"cvt {{{INTEGRAL_ROUNDINGS}}} bf16 bf16",
    "cvt {ftz} {sat} f32 f16",
    "cvt {ftz} f32 bf16",
    "cvt {ftz} {sat} f64 f32",
    "cvt {sat} f64 f16",
    "cvt f64 bf16",
    f"cvt {ROUNDINGS} {{ftz}} {{sat}} f32 f64",
    f"cvt {ROUNDINGS} {{ftz}} {{sat}} f16 f32",
    f"cvt {ROUNDINGS} {{ftz}} bf16 f32",
    f"cvt {ROUNDINGS} {{sat}} f16 f64",
    f"cvt {ROUNDINGS} bf16 f64",
    f"cvt {{{ROUNDINGS}}} bf16 f16",
    f"cvt {{{ROUNDINGS}}} f16 bf16",
    "cvt rn|rz relu {satfinite} f16|bf16 f32",
    "cvt rn|rz satfinite f16|bf16 f32",
    "cvt rn|rz {relu} {satfinite} tf32 f32",
    "cvt rn {relu} satfinite e4m3x2|e5m2x2 f16x2",
    "cvt rn {relu} f16x2 e4m3x2|e5m2x2",
)
@outlined
def float_to_float(form: Form, a: Num) -> Num:
    number, format_ = _source(form, a), form.type.format
    if format_ == F32 and format_of(form) in (F32, BF16) and not form.modifiers:
        return number  # Only a move or a shift, which leaves a NaN as it is.
    value = _result(form, number)
    if format_ is None or format_ == F64 or format_of(form) != F64 or "sat" in form:
        return value
    # A float64 NaN keeps its sign and the top of its payload.
    bits, quiet = a.unsigned, format_.infinity | 1 << format_.fraction_bits - 1
    nan = (
        (bits >> 63) * format_.sign
        | (bits >> F64.fraction_bits - format_.fraction_bits) & format_.nan
        | quiet
    )
    return a.is_nan.pick(nan.to(value.unsigned.type).view(value.type), value)


@computes("cvt rna {satfinite} tf32 f32")
def round_away_to_tf32(form: Form, a: Num) -> Num:
    """The hardware does this in integers, and so may turn a NaN into a number."""
    step = 1 << F32.fraction_bits - TF32.fraction_bits
    bits = (abs(a) < math.inf).pick(a.unsigned + step // 2, a.unsigned) & -step
    return (bits & F32.infinity).eq(F32.infinity).pick(bits - step, bits) if "satfinite" in form else bits


@computes("cvt rn|rz {relu} {satfinite} f16x2|bf16x2 f32", "cvt rn {relu} satfinite e4m3x2|e5m2x2 f32")
def floats_to_pair(form: Form, high: Num, low: Num) -> Num:
    return join([float_to_float(form, low), float_to_float(form, high)])


@computes("cvt pack sat u16|s16 s32", operands="u32 s32 s32")
@computes("cvt pack sat u2|s2|u4|s4|u8|s8 s32 b32", operands="u32 s32 s32 b32")
def integers_to_pair(form: Form, high: Num, low: Num, rest: Num | None = None) -> Num:
    bits = form.type.bits
    lowest, mask = -(1 << bits - 1) if form.type.scalar.is_signed else 0, (1 << bits) - 1
    high, low = (number.max(lowest).min(lowest + mask).unsigned & mask for number in (high, low))
    pair = high << bits | low
    return pair if rest is None else rest << 2 * bits | pair
