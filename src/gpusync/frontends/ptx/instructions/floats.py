"""Floating-point arithmetic in every precision (PTX ISA 9.7.3 and 9.7.4).

An approximate instruction gives the host's accurate result, which is within the ISA's bound of the GPU's.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from gpusync.frontends.formats import F32, F64, Format
from gpusync.frontends.ptx.forms import Form, computes
from gpusync.frontends.rounding import (
    TO_INTEGER,
    directed,
    flush,
    narrow,
    narrow_flushing,
    sum_to_odd,
    widen,
)
from gpusync.ir.attributes import MathFunction
from gpusync.ir.numbers import Num
from gpusync.ir.types import float64

ROUNDINGS = "|".join(TO_INTEGER)
HALVES, BFLOATS = "f16|f16x2", "bf16|bf16x2"


def _root(x: Num) -> Num:
    """Given plain `sqrt`, LLVM would keep the host's NaN for a negative number in place of the GPU's."""
    return (x < 0).pick(math.nan, abs(x).math(MathFunction.SQRT).math(MathFunction.COPYSIGN, x))


APPROXIMATIONS: dict[str, Callable[[Num], Num]] = {
    "rcp": lambda x: x.like(1) / x,
    "sqrt": _root,
    "rsqrt": lambda x: x.like(1) / _root(x),
    "sin": lambda x: x.math(MathFunction.SIN),
    "cos": lambda x: x.math(MathFunction.COS),
    "lg2": lambda x: x.math(MathFunction.LOG2),
    "ex2": lambda x: x.math(MathFunction.EXP2),
    "tanh": lambda x: x.math(MathFunction.TANH),
}


def outlined(meaning: Callable[..., Num]) -> Callable[..., Num]:
    """Emit a meaning once for each opcode, as a function that every use of the opcode calls."""

    @functools.wraps(meaning)
    def routine(form: Form, *sources: Num) -> list[Num]:
        return [meaning(form, *sources)]

    return functools.wraps(meaning)(lambda form, *sources: sources[0].code.call(routine, form, *sources)[0])


def format_of(form: Form) -> Format:
    """The format of the sources."""
    format_ = form.types[-1].format
    assert format_
    return format_


def source(form: Form, value: Num) -> Num:
    """A source operand as a float32 or float64."""
    format_ = format_of(form)
    return widen(flush(value, format_) if "ftz" in form else value, format_)


def clamp(form: Form, number: Num) -> Num:
    if "sat" in form:
        return (number > 0).pick(number.min(1), 0)
    return (number <= 0).pick(0, number) if "relu" in form else number


def result(form: Form, number: Num, *sources: Num) -> Num:
    """Round a result to the destination's format. `number` is a float32, or a float64 fit for `narrow`.

    Narrower formats have one canonical NaN. A float64 keeps the payload of the first NaN among `sources`.
    """
    format_ = format_of(form)
    if format_ != F64:
        rounding = narrow_flushing if "ftz" in form else narrow
        return rounding(clamp(form, number), format_, form.which(TO_INTEGER, "rn"))
    nan = number.unsigned.like(F64.sign | F64.infinity)
    for value in reversed(sources):
        nan = value.is_nan.pick(value.unsigned, nan)
    return number.is_nan.pick((nan | 1 << F64.fraction_bits - 1).view(float64), number)


def _needs_precision(form: Form) -> bool:
    """Whether the host's own rounding of a product or quotient would lose what the instruction needs."""
    return _is_directed(form) or "ftz" in form


def _is_directed(form: Form) -> bool:
    return form.which(TO_INTEGER, "rn") != "rn"


@computes(
    f"add|sub|mul {{{ROUNDINGS}}} {{ftz}} {{sat}} f32",
    f"add|sub|mul {{{ROUNDINGS}}} {{ftz}} f32x2",
    f"add|sub|mul {{{ROUNDINGS}}} f64",
    f"add|sub|mul {{rn}} {{ftz}} {{sat}} {HALVES}",
    f"add|sub|mul {{rn}} {BFLOATS}",
)
@outlined
def arithmetic(form: Form, a: Num, b: Num) -> Num:
    a, b = source(form, a), source(form, b)
    if form.mnemonic == "mul":
        number = (
            _fused(form, a, b, a.like(0.0 if "rm" in form else -0.0)) if _needs_precision(form) else a * b
        )
    else:
        addend = b if form.mnemonic == "add" else -b
        number = _fused(form, a, a.like(1), addend) if _is_directed(form) else a + addend
    # A float32 has over twice the digits of a 16-bit float, so rounding twice does no harm.
    return result(form, number, b, a)


@computes(
    f"fma|mad {ROUNDINGS} {{ftz}} {{sat}} f32",
    f"fma {ROUNDINGS} {{ftz}} f32x2",
    f"fma|mad {ROUNDINGS} f64",
    f"fma rn {{ftz}} {{sat|relu}} {HALVES}",
    f"fma rn {{relu}} {BFLOATS}",
)
@outlined
def multiply_add(form: Form, a: Num, b: Num, c: Num) -> Num:
    a, b, c = source(form, a), source(form, b), source(form, c)
    return result(form, _fused(form, a, b, c), b, c, a)


def _fused(form: Form, a: Num, b: Num, c: Num) -> Num:
    mode = form.which(TO_INTEGER, "rn")
    if format_of(form) in (F32, F64) and not _needs_precision(form):
        return a.math(MathFunction.FMA, b, c)
    if a.type is float64:
        return directed("fma", mode, a, b, c)
    return sum_to_odd(a.to(float64) * b.to(float64), c.to(float64), mode)


@computes(f"div approx|full|{ROUNDINGS} {{ftz}} f32", f"div {ROUNDINGS} f64")
@outlined
def divide(form: Form, a: Num, b: Num) -> Num:
    a, b = source(form, a), source(form, b)
    if "approx" in form:  # It multiplies by a reciprocal, which is flushed to zero above 2^126.
        return result(form, (abs(b) > 2.0**126).pick(a * (b.like(0) / b), a / b))
    return result(form, _quotient(form, a, b), a, b)


def _quotient(form: Form, a: Num, b: Num) -> Num:
    if not _needs_precision(form):
        return a / b
    # The float64 quotient or root of float32 numbers is a float32 only if it is exact.
    return (
        directed("div", form.which(TO_INTEGER), a, b) if a.type is float64 else a.to(float64) / b.to(float64)
    )


@computes(f"rcp {ROUNDINGS} {{ftz}} f32", f"rcp {ROUNDINGS} f64")
@outlined
def reciprocal(form: Form, a: Num) -> Num:
    return result(form, _quotient(form, a.like(1), source(form, a)), a)


@computes(f"sqrt {ROUNDINGS} {{ftz}} f32", f"sqrt {ROUNDINGS} f64")
@outlined
def square_root(form: Form, a: Num) -> Num:
    a = source(form, a)
    if _is_directed(form) and a.type is float64:
        return result(form, directed("sqrt", form.which(TO_INTEGER), a), a)
    return result(form, _root(a.to(float64) if _is_directed(form) else a), a)


@computes(
    "rcp|sqrt|rsqrt|sin|cos|lg2|ex2 approx {ftz} f32",
    "rsqrt approx f64",
    f"tanh approx f32|{HALVES}|{BFLOATS}",
    f"ex2 approx {HALVES}",
    f"ex2 approx ftz {BFLOATS}",
)
@outlined
def approximate(form: Form, a: Num) -> Num:
    return result(form, APPROXIMATIONS[form.mnemonic](source(form, a)), a)


@computes("rcp|rsqrt approx ftz f64")
def approximate_upper_half(form: Form, a: Num) -> Num:
    upper = -1 << 32
    number = flush(APPROXIMATIONS[form.mnemonic](source(form, (a.unsigned & upper).view(float64))), F64)
    return number.is_nan.pick(F64.nan & upper, number.unsigned & upper).view(float64)


@computes(f"abs|neg {{ftz}} f32|{HALVES}", f"abs|neg f64|{BFLOATS}")
def change_sign(form: Form, a: Num) -> Num:
    a = source(form, a)
    return result(form, abs(a) if form.mnemonic == "abs" else -a, a)


@computes("copysign f32|f64")
def copy_sign(form: Form, sign: Num, magnitude: Num) -> Num:
    return magnitude.math(MathFunction.COPYSIGN, sign)


@computes(
    f"min|max {{ftz}} {{NaN}} f32|{HALVES}",
    f"min|max {{ftz}} {{NaN}} xorsign abs f32|{HALVES}",
    f"min|max {{NaN}} {BFLOATS}",
    f"min|max {{NaN}} xorsign abs {BFLOATS}",
    "min|max f64",
)
@outlined
def extreme(form: Form, a: Num, b: Num) -> Num:
    a, b = source(form, a), source(form, b)
    x, y = (abs(a), abs(b)) if "abs" in form else (a, b)
    number = x.min(y) if form.mnemonic == "min" else x.max(y)
    if "xorsign" in form:
        number = number.math(MathFunction.COPYSIGN, (a.unsigned ^ b.unsigned).view(a.type))
    return result(form, (a.is_nan | b.is_nan).pick(math.nan, number) if "NaN" in form else number, b, a)


@computes("min|max {ftz} {NaN} {abs} f32")
def extreme_of_three(form: Form, a: Num, b: Num, c: Num) -> Num:
    return extreme(form, extreme(form, a, b), c)


PROPERTIES: dict[str, Callable[[Num, float], Num]] = {
    "finite": lambda size, smallest: size < math.inf,
    "infinite": lambda size, smallest: size.eq(math.inf),
    "number": lambda size, smallest: ~size.is_nan,
    "notanumber": lambda size, smallest: size.is_nan,
    "normal": lambda size, smallest: size.eq(0) | ((size >= smallest) & (size < math.inf)),
    "subnormal": lambda size, smallest: (size > 0) & (size < smallest),
}


@computes(f"testp {'|'.join(PROPERTIES)} f32|f64", operands="pred a")
def has_property(form: Form, a: Num) -> Num:
    return PROPERTIES[form.which(PROPERTIES)](abs(a), 2.0 ** (1 - format_of(form).bias))
