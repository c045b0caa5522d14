"""Operations on numbers that Python has no name for."""

from __future__ import annotations

from gpusync.frontends.python.context import Context, primitive
from gpusync.frontends.python.maths import float_function
from gpusync.frontends.python.operators import fold
from gpusync.frontends.python.promotion import convert, integer_operand, number_type
from gpusync.frontends.python.values import (
    Number,
    Value,
    Weak,
    known_integer,
    require_dtype,
    require_known_integer,
)
from gpusync.ir.ops import Op
from gpusync.ir.source import CompileError
from gpusync.ir.types import SCALARS, UNSIGNED, bool_, int64

MOST_UNROLLED = 1 << 14


def _count_bits(context: Context, op: Op, value: Value) -> Value:
    builder, dtype = context.builder, number_type(value).dtype
    bits = integer_operand(builder, value, UNSIGNED[8 * dtype.size], "a value whose bits are counted")
    if (known := known_integer(bits)) is not None:
        digits = format(known, f"0{8 * dtype.size}b")
        rest = {Op.POPCOUNT: digits.replace("1", ""), Op.LEADING_ZEROS: digits.lstrip("0")}
        return len(digits) - len(rest.get(op, digits.rstrip("0")))
    return Number(builder.convert(builder.value(op, bits.type, bits), int64), Weak.COUNT)


@primitive
def popcount(context: Context, value: Value) -> Value:
    """How many bits of `value` are set."""
    return _count_bits(context, Op.POPCOUNT, value)


@primitive
def leading_zeros(context: Context, value: Value) -> Value:
    """How many zeros stand above the highest set bit: the type's width, for 0."""
    return _count_bits(context, Op.LEADING_ZEROS, value)


@primitive
def trailing_zeros(context: Context, value: Value) -> Value:
    """How many zeros stand below the lowest set bit: the type's width, for 0."""
    return _count_bits(context, Op.TRAILING_ZEROS, value)


@primitive
def bitcast(context: Context, value: Value, dtype: Value) -> Value:
    """The bits of `value` as another dtype of the same size. A literal takes that size."""
    source, target = number_type(value).dtype, require_dtype(dtype)
    if not isinstance(value, Number):
        family = "float" if source.is_float else "int" if value < 0 else "uint"
        source = SCALARS.get(f"{family}{target.bits}", source)
    if source.bits != target.bits or (target is bool_) != (source is bool_):
        raise CompileError(
            f"{source} and {target} differ in size", fix=f"to convert the value, write gs.{target}(...)"
        )
    return Number(context.builder.bitcast(convert(context.builder, value, source), target))


@primitive
def fma(context: Context, a: Value, b: Value, c: Value) -> Value:
    """`a * b + c`, rounded once. The operators `*` and `+` themselves are never fused."""
    return float_function(context, "fma", (a, b, c))


@primitive
def static_range(context: Context, *bounds: Value) -> Value:
    """A `range` that is unrolled, so that its variable is a constant in each iteration."""
    numbers = fold(range, *(require_known_integer(bound, "a bound of static_range") for bound in bounds))
    if numbers[MOST_UNROLLED:]:
        raise CompileError(f"static_range unrolls at most {MOST_UNROLLED:,} iterations", fix="use range")
    return tuple(numbers)
