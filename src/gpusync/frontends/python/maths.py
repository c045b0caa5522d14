"""The `math` module, and NumPy's functions of numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from gpusync.frontends.python import operators, prelude
from gpusync.frontends.python.context import Context, implements
from gpusync.frontends.python.literals import computed
from gpusync.frontends.python.operators import binary, compare, fold, working_operand, working_type
from gpusync.frontends.python.promotion import NumberType, holding_either, number_type, promote
from gpusync.frontends.python.values import Number, Value, Weak, is_static
from gpusync.ir.attributes import Comparison, MathFunction
from gpusync.ir.ops import Op
from gpusync.ir.source import CompileError
from gpusync.ir.types import float16, float64, int64

ARITY = {function.value: function.arity for function in MathFunction} | {"fmod": 2}
TO_INTEGER: dict[str, Callable[..., Value]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "rint": round,
}


def float_function(
    context: Context, name: str, arguments: tuple[Value, ...], *, numpy: bool = False
) -> Number:
    """A function of C's maths library, in the precision of its arguments."""
    builder = context.builder
    if len(arguments) != ARITY[name]:
        raise CompileError(
            f"this function takes {ARITY[name]} argument{'s' * (ARITY[name] > 1)} here, not {len(arguments)}"
        )
    dtype, weak = functools.reduce(promote, map(number_type, arguments), number_type(arguments[0]))
    if not dtype.is_float:
        dtype = promote(NumberType(dtype), NumberType(float16)).dtype if numpy else float64
    weak = Weak.LITERAL if dtype is float64 and not numpy else Weak.NO
    operands = [working_operand(builder, argument, dtype) for argument in arguments]
    if name == "fmod":
        result = context.call(prelude.fmod, *map(Number, operands)).operand
    else:
        result = builder.value(Op.MATH, working_type(dtype), *operands, attribute=MathFunction(name))
    return Number(builder.convert(result, dtype), weak)


def _from_math(name: str, function: Callable[..., Value], context: Context, *arguments: Value) -> Value:
    if is_static(arguments):
        return fold(function, *arguments)
    if name == "log" and len(arguments) == 2:
        return binary(context, "truediv", *(context.call(math.log, argument) for argument in arguments))
    if name not in TO_INTEGER:
        return float_function(context, name, arguments)
    if len(arguments) == 1 and not number_type(arguments[0]).dtype.is_float:
        return context.call(int, *arguments)
    return context.call(int, float_function(context, name, arguments))


def _from_numpy(name: str, context: Context, *arguments: Value) -> Value:
    if name == "fmod" and not any(number_type(argument).dtype.is_float for argument in arguments):
        raise CompileError("np.fmod takes floats in a kernel", fix="use %, which floors")
    if (
        name in ("floor", "ceil", "trunc")
        and len(arguments) == 1
        and not number_type(*arguments).dtype.is_float
    ):
        return arguments[0]
    return float_function(context, name, arguments, numpy=True)


for _name in ARITY:
    if _function := TO_INTEGER.get(_name) or getattr(
        math, _name.removeprefix("t") if "gamma" in _name else _name, None
    ):
        implements(_function)(functools.partial(_from_math, _name, _function))
    if _name != "pow" and hasattr(np, _name):
        implements(getattr(np, _name))(functools.partial(_from_numpy, _name))


@implements(np.isnan)
def isnan(context: Context, value: Value) -> Value:
    return compare(context, "ne", value, value)


@implements(np.isinf)
def isinf(context: Context, value: Value) -> Value:
    return compare(context, "eq", absolute(context, value), math.inf)


@implements(np.isfinite)
def isfinite(context: Context, value: Value) -> Value:
    return compare(context, "lt", absolute(context, value), math.inf)


def _python_bool(test: Callable[..., Value], context: Context, value: Value) -> Value:
    return context.call(bool, test(context, value))


for _test in (isnan, isinf, isfinite):
    implements(getattr(math, _test.__name__))(functools.partial(_python_bool, _test))


@implements(math.degrees)
def degrees(context: Context, angle: Value) -> Value:
    return binary(context, "mul", angle, 180 / math.pi)


@implements(math.radians)
def radians(context: Context, angle: Value) -> Value:
    return binary(context, "mul", angle, math.pi / 180)


@implements(abs, np.abs)
def absolute(context: Context, value: Value) -> Value:
    dtype, weak = number_type(value)
    if not isinstance(value, Number):
        return abs(value)
    if dtype.is_float:
        return Number(float_function(context, "fabs", (value,)).operand, weak)
    if not dtype.is_signed:
        return value
    negated = operators.unary(context, "neg", value)
    return Number(context.builder.binary(Op.MAX, value.operand, negated.operand), weak)


def extreme(op: Op, nan: str, context: Context, left: Value, right: Value) -> Value:
    """The smaller or the larger number.

    `nan` says what a NaN does: it "wins", it "loses", or, as in Python, it is kept only if it comes "first".
    """
    builder = context.builder
    if is_static((left, right)) and nan == "first":
        return fold(min if op is Op.MIN else max, left, right)
    dtype, weak = holding_either(number_type(left), number_type(right))
    # Python would return either side whole, so a run-time Python integer must not be narrowed.
    if any(isinstance(side, Number) and side.weak and side.dtype.bits == 64 for side in (left, right)):
        dtype = int64 if dtype.is_integer and dtype.bits < 64 else dtype
        weak = max(weak, Weak.COUNT) if weak and dtype.is_integer else weak
    a, b = working_operand(builder, left, dtype), working_operand(builder, right, dtype)
    if not dtype.is_float or nan == "loses":
        result = builder.binary(op, a, b)
    else:
        better = builder.compare(Comparison.LT if op is Op.MIN else Comparison.GT, b, a)
        if nan == "wins":
            better = builder.binary(Op.OR, better, builder.compare(Comparison.NE, b, b))
        result = builder.select(better, b, a)
    return computed(Number(builder.convert(result, dtype), weak), min if op is Op.MIN else max, left, right)


@implements(np.clip)
def clip(context: Context, value: Value, low: Value, high: Value) -> Value:
    return context.call(np.minimum, context.call(np.maximum, value, low), high)


implements(np.minimum)(functools.partial(extreme, Op.MIN, "wins"))
implements(np.maximum)(functools.partial(extreme, Op.MAX, "wins"))
implements(np.fmin)(functools.partial(extreme, Op.MIN, "loses"))
implements(np.fmax)(functools.partial(extreme, Op.MAX, "loses"))
