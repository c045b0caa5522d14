"""Type promotion by NumPy 2's rules, and the conversion of numbers to the promoted type."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from gpusync.frontends.python.values import Number, Value, Weak, describe
from gpusync.ir.builder import Builder
from gpusync.ir.program import Constant
from gpusync.ir.program import Value as Operand
from gpusync.ir.source import CompileError
from gpusync.ir.types import (
    FLOAT8,
    SCALARS,
    Kind,
    Scalar,
    bfloat16,
    bool_,
    float16,
    float32,
    float64,
    int64,
    uint64,
)

RANK = {Kind.BOOL: 0, Kind.SIGNED: 1, Kind.UNSIGNED: 1, Kind.FLOAT: 2}


class NumberType(NamedTuple):
    dtype: Scalar
    weak: Weak = Weak.NO


def number_type(value: Value) -> NumberType:
    if isinstance(value, Number):
        return NumberType(value.dtype, value.weak)
    if isinstance(value, bool):
        return NumberType(bool_, Weak.LITERAL)
    if isinstance(value, int):
        return NumberType(uint64 if value > int64.max else int64, Weak.LITERAL)
    if isinstance(value, float):
        return NumberType(float64, Weak.LITERAL)
    raise CompileError(f"expected a number, got {describe(value)}")


@functools.cache
def promote(left: NumberType, right: NumberType) -> NumberType:
    """The type of arithmetic on the two. An 8-bit float counts as a float32."""
    left, right = (NumberType(float32) if side.dtype in FLOAT8 else side for side in (left, right))
    if left.weak and right.weak:
        dtype = max(left.dtype, right.dtype, key=lambda dtype: (RANK[dtype.kind], dtype is uint64))
        weak = max(left.weak, right.weak)
        return NumberType(dtype, min(weak, Weak.COUNT) if dtype.is_float else weak)
    if left.weak or right.weak:
        python, strong = (left.dtype, right.dtype) if left.weak else (right.dtype, left.dtype)
        return NumberType(strong if RANK[strong.kind] >= RANK[python.kind] else python)
    if mixes_uint64_and_signed(left, right):
        raise CompileError(
            f"no integer type holds both {left.dtype} and {right.dtype}",
            fix="convert one side, with gs.uint64(...) or gs.int64(...)",
        )
    dtypes = {left.dtype, right.dtype}
    if bfloat16 in dtypes:
        if all(dtype is bfloat16 or dtype.bits <= 8 for dtype in dtypes):
            return NumberType(bfloat16)
        dtypes = dtypes - {bfloat16} | {float32}
    return NumberType(SCALARS[np.result_type(*(dtype.name for dtype in dtypes)).name])


def mixes_uint64_and_signed(left: NumberType, right: NumberType) -> bool:
    both_strong = not left.weak and not right.weak
    return (
        both_strong
        and uint64 in (left.dtype, right.dtype)
        and (left.dtype.is_signed or right.dtype.is_signed)
    )


def holding_either(left: NumberType, right: NumberType) -> NumberType:
    """The type of a choice between the two. Unlike arithmetic, it leaves an 8-bit float as it is."""
    return left if left == right else promote(left, right)


def convert(builder: Builder, value: Value, dtype: Scalar, *, wrap: bool = False) -> Operand:
    """A number as `dtype`. A literal that does not fit is an error, as in NumPy, unless it may `wrap`."""
    if isinstance(value, Number):
        return builder.convert(value.operand, dtype)
    number_type(value)
    if dtype is bool_:
        return Constant(bool_, int(bool(value)))
    if wrap and isinstance(value, float) and dtype.is_integer:
        return builder.convert(Constant(float64, value), dtype)
    try:
        literal = float(value) if dtype.is_float else int(value)
    except (OverflowError, ValueError):
        raise CompileError(f"this number does not fit {dtype}") from None
    if isinstance(literal, float):
        return _float_constant(builder, literal, dtype)
    if not wrap and not dtype.min <= literal <= dtype.max:
        fix = f"convert the other side to a wider type, or write gs.{dtype}({literal}) to wrap it"
        raise CompileError(f"{literal} does not fit {dtype}", fix=fix)
    return Constant(dtype, dtype.wrap(literal))


def _float_constant(builder: Builder, literal: float, dtype: Scalar) -> Operand:
    if dtype is float64 or dtype in FLOAT8:
        return builder.convert(Constant(float64, literal), dtype)
    with np.errstate(over="ignore"):
        if dtype is float16:
            return Constant(float16, int(np.float16(literal).view(np.uint16)))
        return builder.convert(Constant(float32, float(np.float32(literal))), dtype)


def operand_of(builder: Builder, value: Value) -> Operand:
    """A number in its own type."""
    return convert(builder, value, number_type(value).dtype)


def integer_operand(builder: Builder, value: Value, dtype: Scalar, what: str) -> Operand:
    """An integer as `dtype`, where a float would be a mistake."""
    if not isinstance(value, Number | int) or number_type(value).dtype.is_float:
        fix = (
            "use // to divide integers, or convert with int(...)"
            if isinstance(value, Number | float)
            else None
        )
        raise CompileError(f"{what} must be an integer, not {describe(value)}", fix=fix)
    return convert(builder, value, dtype, wrap=not dtype.is_signed)
