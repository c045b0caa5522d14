"""Floating-point arithmetic in every precision (PTX ISA 9.7.3 and 9.7.4).

An approximate instruction gives the host's accurate result, which is within the ISA's bound of the GPU's.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from gpusync.frontends.ptx.forms import Form, computes
from gpusync.frontends.ptx.numbers import Num
from gpusync.frontends.ptx.rounding import TO_INTEGER, directed, flush, narrow, sum_to_odd, widen
from gpusync.frontends.ptx.types import F32, F64, Format
from gpusync.ir.types import float64

ROUNDINGS = "|".join(TO_INTEGER)
HALVES, BRAINS = "f16|f16x2", "bf16|bf16x2"

APPROXIMATIONS: dict[str, Callable[[Num], Num]] = {
    "rcp": lambda x: x.like(1) / x,
    "sqrt": lambda x: x.math("sqrt"),
    "rsqrt": lambda x: x.like(1) / x.math("sqrt"),
    "sin": lambda x: x.math("sin"),
    "cos": lambda x: x.math("cos"),
    "lg2": lambda x: x.math("log2"),
    "ex2": lambda x: x.math("exp2"),
    "tanh": lambda x: x.math("tanh"),
}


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


def result(form: Form, number: Num) -> Num:
    """The destination's value for a float32, or a float64 as `narrow` takes it."""
    format_ = format_of(form)
    value = number if format_ == F64 else narrow(clamp(form, number), format_, form.which(TO_INTEGER, "rn"))
    return flush(value, format_) if "ftz" in form else value


def _is_directed(form: Form) -> bool:
    return form.which(TO_INTEGER, "rn") != "rn"


@computes(
    f"add|sub|mul {{{ROUNDINGS}}} {{ftz}} {{sat}} f32",
    f"add|sub|mul {{{ROUNDINGS}}} {{ftz}} f32x2",
    f"add|sub|mul {{{ROUNDINGS}}} f64",
    f"add|sub|mul {{rn}} {{ftz}} {{sat}} {HALVES}",
    f"add|sub|mul {{rn}} {BRAINS}",
)
def arithmetic(form: Form, a: Num, b: Num) -> Num:
    a, b = source(form, a), source(form, b)
    if not _is_directed(form):
        # A float32 has over twice the digits of a 16-bit float, so rounding twice does no harm.
        return result(form, a * b if form.mnemonic == "mul" else a + b if form.mnemonic == "add" else a - b)
    if form.mnemonic == "mul":
        return _fused(form, a, b, a.like(0.0 if "rm" in form else -0.0))
    return _fused(form, a, a.like(1), b if form.mnemonic == "add" else -b)


@computes(
    f"fma|mad {ROUNDINGS} {{ftz}} {{sat}} f32",
    f"fma {ROUNDINGS} {{ftz}} f32x2",
    f"fma|mad {ROUNDINGS} f64",
    f"fma rn {{ftz}} {{sat|relu}} {HALVES}",
    f"fma rn {{relu}} {BRAINS}",
)
def multiply_add(form: Form, a: Num, b: Num, c: Num) -> Num:
    return _fused(form, source(form, a), source(form, b), source(form, c))


def _fused(form: Form, a: Num, b: Num, c: Num) -> Num:
    mode = form.which(TO_INTEGER)
    if mode == "rn" and format_of(form) in (F32, F64):
        return result(form, a.math("fma", b, c))
    if a.type is float64:
        return directed("fma", mode, a, b, c)
    return result(form, sum_to_odd(a.to(float64) * b.to(float64), c.to(float64), mode))


@computes(f"div approx|full|{ROUNDINGS} {{ftz}} f32", f"div {ROUNDINGS} f64")
def divide(form: Form, a: Num, b: Num) -> Num:
    a, b = source(form, a), source(form, b)
    if "approx" in form:  # It multiplies by a reciprocal, which is flushed to zero above 2^126.
        return result(form, (abs(b) > 2.0**126).pick(a * (b.like(0) / b), a / b))
    return _quotient(form, a, b)


def _quotient(form: Form, a: Num, b: Num) -> Num:
    if not _is_directed(form):
        return result(form, a / b)
    if a.type is float64:
        return directed("div", form.which(TO_INTEGER), a, b)
    # The float64 quotient or root of float32 numbers is a float32 only if it is exact.
    return result(form, a.to(float64) / b.to(float64))


@computes(f"rcp {ROUNDINGS} {{ftz}} f32", f"rcp {ROUNDINGS} f64")
def reciprocal(form: Form, a: Num) -> Num:
    return _quotient(form, a.like(1), source(form, a))


@computes(f"sqrt {ROUNDINGS} {{ftz}} f32", f"sqrt {ROUNDINGS} f64")
def square_root(form: Form, a: Num) -> Num:
    a = source(form, a)
    if _is_directed(form) and a.type is float64:
        return directed("sqrt", form.which(TO_INTEGER), a)
    return result(form, (a.to(float64) if _is_directed(form) else a).math("sqrt"))


@computes(
    "rcp|sqrt|rsqrt|sin|cos|lg2|ex2 approx {ftz} f32",
    "rsqrt approx f64",
    f"tanh approx f32|{HALVES}|{BRAINS}",
    f"ex2 approx {HALVES}",
    f"ex2 approx ftz {BRAINS}",
)
def approximate(form: Form, a: Num) -> Num:
    return result(form, APPROXIMATIONS[form.mnemonic](source(form, a)))


@computes("rcp|rsqrt approx ftz f64")
def approximate_upper_half(form: Form, a: Num) -> Num:
    upper = -1 << 32
    number = approximate(form, (a.unsigned & upper).view(float64))
    return number.is_nan.pick(F64.nan & upper, number.unsigned & upper).view(float64)


@computes(f"abs|neg {{ftz}} f32|{HALVES}", f"abs|neg f64|{BRAINS}")
def change_sign(form: Form, a: Num) -> Num:
    a = source(form, a)
    return result(form, abs(a) if form.mnemonic == "abs" else -a)


@computes("copysign f32|f64")
def copy_sign(form: Form, sign: Num, magnitude: Num) -> Num:
    return magnitude.math("copysign", sign)


@computes(
    f"min|max {{ftz}} {{NaN}} f32|{HALVES}",
    f"min|max {{ftz}} {{NaN}} xorsign abs f32|{HALVES}",
    f"min|max {{NaN}} {BRAINS}",
    f"min|max {{NaN}} xorsign abs {BRAINS}",
    "min|max f64",
)
def extreme(form: Form, a: Num, b: Num) -> Num:
    a, b = source(form, a), source(form, b)
    x, y = (abs(a), abs(b)) if "abs" in form else (a, b)
    number = x.min(y) if form.mnemonic == "min" else x.max(y)
    if "xorsign" in form:
        number = number.math("copysign", (a.unsigned ^ b.unsigned).view(a.type))
    return result(form, (a.is_nan | b.is_nan).pick(math.nan, number) if "NaN" in form else number)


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
