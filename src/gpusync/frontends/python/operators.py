"""What Python's operators mean on a kernel's values. An operator is named as in the `operator` module."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from gpusync.frontends.python import prelude
from gpusync.frontends.python.context import Context, fail_if
from gpusync.frontends.python.literals import computed
from gpusync.frontends.python.promotion import (
    NumberType,
    convert,
    integer_operand,
    mixes_uint64_and_signed,
    number_type,
    operand_of,
    promote,
)
from gpusync.frontends.python.values import (
    Array,
    Number,
    Record,
    Reference,
    Value,
    Weak,
    as_dtype,
    describe,
    is_number,
    is_static,
    known_integer,
)
from gpusync.ir.attributes import Comparison, FailureKind, MathFunction
from gpusync.ir.builder import Builder
from gpusync.ir.ops import Op
from gpusync.ir.program import Constant
from gpusync.ir.program import Value as Operand
from gpusync.ir.source import CompileError
from gpusync.ir.types import Scalar, bool_, float32, float64, int8, int64, uint64

BINARY = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"},
    **{"and_": "&", "or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>", "matmul": "@"},
}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
SYMBOLS = BINARY | COMPARISONS | {"neg": "-", "pos": "+", "invert": "~"}
REFLECTED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
ARITHMETIC = {"add": Op.ADD, "sub": Op.SUB, "mul": Op.MUL, "truediv": Op.DIV}
BITWISE = {"and_": Op.AND, "or_": Op.OR, "xor": Op.XOR}
LARGEST_EXPONENT = 4096
"""The largest exponent or shift count in a constant expression, which Python would compute in full."""


def binary(context: Context, name: str, left: Value, right: Value) -> Value:
    if not (is_number(left) and is_number(right)) or name == "matmul":
        return _on_objects(context, name, left, right)
    if not isinstance(left, Number) and not isinstance(right, Number):
        return fold(_on_literals, name, left, right)
    if name in ("lshift", "rshift"):
        result = _shift(context.builder, name, left, right)
    elif name in BITWISE:
        result = _bitwise(context.builder, name, left, right)
    else:
        result = _arithmetic(context, name, left, right)
    return computed(result, functools.partial(_on_literals, name), left, right)


def _on_literals(name: str, left: Value, right: Value) -> Value:
    if name in ("pow", "lshift") and isinstance(left, int) and right > LARGEST_EXPONENT and abs(left) > 0:
        raise OverflowError("this constant is too large")
    return getattr(operator, name)(left, right)


def fold(function: Callable[..., Value], *arguments: Value) -> Value:
    """Apply a pure Python function to constants."""
    try:
        result = function(*arguments)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise CompileError(str(error)) from None
    if isinstance(result, complex):
        raise CompileError("kernels have no complex numbers")
    return result


def in_place(context: Context, name: str, left: Value, right: Value) -> Value:
    special = f"__i{name.rstrip('_')}__"
    if _defines(left, special):
        return context.call(context.method(left, special), right)
    return binary(context, name, left, right)


def _defines(value: Value, special: str) -> bool:
    """Whether a record's class has this method in source, and not from `dataclass` or `tuple`."""
    method = getattr(value.cls, special, None) if isinstance(value, Record) else None
    return hasattr(method, "__code__") and method.__code__.co_filename != "<string>"  # type: ignore[union-attr]


def _on_objects(context: Context, name: str, left: Value, right: Value) -> Value:
    method = name.rstrip("_")
    for owner, other, special in ((left, right, f"__{method}__"), (right, left, f"__r{method}__")):
        if _defines(owner, special):
            return context.call(context.method(owner, special), other)
    sequences = (tuple, str)
    if name == "add" and isinstance(left, sequences) and isinstance(right, sequences):
        return fold(operator.add, left, right)
    if name == "mul" and isinstance(left, sequences) and known_integer(right) is not None:
        return fold(operator.mul, left, known_integer(right))
    raise _undefined(name, left, right)


def _undefined(name: str, *operands: Value) -> CompileError:
    fix = "index the array, as in x[i]" if any(isinstance(operand, Array) for operand in operands) else None
    return CompileError(
        f"{SYMBOLS[name]} is not defined for {' and '.join(map(describe, operands))}", fix=fix
    )


def working_type(dtype: Scalar) -> Scalar:
    """The type in which arithmetic is done: as in NumPy, narrow floats are widened and rounded again."""
    return float32 if dtype.is_float and dtype.bits <= 16 else dtype


def working_operand(builder: Builder, value: Value, dtype: Scalar) -> Operand:
    return builder.convert(convert(builder, value, dtype), working_type(dtype))


def _arithmetic(context: Context, name: str, left: Value, right: Value) -> Value:
    builder = context.builder
    dtype, weak = promote(number_type(left), number_type(right))
    if name == "truediv" and not dtype.is_float:
        dtype, weak = float64, min(weak, Weak.COUNT)
    elif dtype is bool_ and not weak and name in ("add", "sub", "mul"):
        if name == "sub":
            raise CompileError("NumPy does not subtract bools", fix="use ^, or convert one with int(...)")
        return _bitwise(builder, "or_" if name == "add" else "and_", left, right)
    elif dtype is bool_:
        dtype = int64 if weak else int8
    elif name == "pow" and weak and dtype.is_integer and (known_integer(right) or 0) < 0:
        dtype, weak = float64, Weak.LITERAL
    a, b = working_operand(builder, left, dtype), working_operand(builder, right, dtype)
    if name == "sub" and weak is Weak.COUNT and dtype is uint64:
        # `int(a) - int(b)` is how one asks for a difference that may be negative.
        dtype, weak = int64, Weak.BITS
    if name in ARITHMETIC:
        result = builder.binary(ARITHMETIC[name], a, b)
    elif name == "pow":
        result = _power(context, a, b)
    elif dtype.is_float:
        result = context.call(prelude.float_divmod, Number(a), Number(b))[name == "mod"].operand
    else:
        result = _integer_divmod(builder, a, b)[name == "mod"]
    return Number(builder.convert(result, dtype), weak)


def _integer_divmod(builder: Builder, dividend: Operand, divisor: Operand) -> tuple[Operand, Operand]:
    """Floored division, with NumPy's results where the hardware has none: x // 0 is 0, and overflow wraps."""
    assert isinstance(dividend.type, Scalar)
    known = known_integer(divisor)
    if known and known > 0 and known & known - 1 == 0:
        return builder.binary(Op.SHR, dividend, known.bit_length() - 1), builder.binary(
            Op.AND, dividend, known - 1
        )
    signed = dividend.type.is_signed
    trivial = builder.compare(Comparison.EQ, divisor, 0)
    if signed:
        trivial = builder.binary(Op.OR, trivial, builder.compare(Comparison.EQ, divisor, -1))
    safe = builder.select(trivial, Constant(divisor.type, 1), divisor)
    quotient, remainder = builder.binary(Op.DIV, dividend, safe), builder.binary(Op.REM, dividend, safe)
    if signed:
        signs_differ = builder.compare(Comparison.LT, builder.binary(Op.XOR, dividend, safe), 0)
        rounded_up = builder.binary(Op.AND, signs_differ, builder.compare(Comparison.NE, remainder, 0))
        quotient = builder.binary(Op.SUB, quotient, builder.convert(rounded_up, dividend.type))
        remainder = builder.select(rounded_up, builder.binary(Op.ADD, remainder, safe), remainder)
    return builder.select(trivial, builder.binary(Op.MUL, dividend, divisor), quotient), remainder


def _power(context: Context, base: Operand, exponent: Operand) -> Operand:
    builder = context.builder
    assert isinstance(base.type, Scalar)
    known = exponent.value if isinstance(exponent, Constant) else None
    if known == 2:
        return builder.binary(Op.MUL, base, base)
    if base.type.is_float:
        return builder.value(Op.MATH, base.type, base, exponent, attribute=MathFunction.POW)
    message = "an integer cannot be raised to a negative power"
    if known is not None and known < 0:
        raise CompileError(message, fix="convert it to a float first")
    if context.traits.checks:
        fail_if(builder, builder.compare(Comparison.LT, exponent, 0), FailureKind.VALUE, (message,))
    result: Number = context.call(prelude.integer_power, Number(base), Number(exponent))
    return result.operand


def _bitwise(builder: Builder, name: str, left: Value, right: Value) -> Number:
    types = number_type(left), number_type(right)
    dtype, weak = NumberType(uint64) if mixes_uint64_and_signed(*types) else promote(*types)
    if dtype.is_float:
        raise _undefined(name, left, right)
    # `mask & ~1` means the bits of a negative literal, although no unsigned type holds its value.
    a, b = (
        convert(builder, x, dtype, wrap=isinstance(x, int) and -dtype.max <= x < 0) for x in (left, right)
    )
    return Number(builder.binary(BITWISE[name], a, b), weak)


def _shift(builder: Builder, name: str, left: Value, right: Value) -> Number:
    dtype, weak = number_type(left)
    if dtype.is_float or number_type(right).dtype.is_float:
        raise _undefined(name, left, right)
    if dtype is bool_:
        dtype, weak = int64, Weak.LITERAL
    elif dtype.bits <= 16:
        types = number_type(left), number_type(right)
        dtype = int64 if mixes_uint64_and_signed(*types) else promote(*types).dtype
    if weak and name == "lshift":
        weak = Weak.BITS
    value, distance = convert(builder, left, dtype), integer_operand(builder, right, uint64, "a shift count")
    if name == "rshift" and dtype.is_signed:
        distance = builder.binary(Op.MIN, distance, dtype.bits - 1)
        return Number(builder.binary(Op.SHR, value, builder.convert(distance, dtype)), weak)
    shifted = builder.binary(Op.SHL if name == "lshift" else Op.SHR, value, builder.convert(distance, dtype))
    return Number(builder.select(builder.compare(Comparison.LT, distance, dtype.bits), shifted, 0), weak)


def unary(context: Context, name: str, value: Value) -> Value:
    builder = context.builder
    if isinstance(value, int | float):
        return fold(_on_literal(name), value)
    if _defines(value, f"__{name}__"):
        return context.call(context.method(value, f"__{name}__"))
    if name == "neg" and isinstance(value, Number) and value.weak and value.dtype is uint64:
        return binary(context, "sub", 0, value)
    if not isinstance(value, Number):
        raise _undefined(name, value)
    dtype = int64 if value.dtype is bool_ and value.weak else value.dtype
    if dtype.is_float if name == "invert" else dtype is bool_:
        raise _undefined(name, value)
    operand = working_operand(builder, value, dtype)
    if name == "invert":
        operand = builder.binary(Op.XOR, operand, 1 if dtype is bool_ else -1)
    elif name == "neg" and dtype.is_float:
        operand = builder.value(Op.NEG, operand.type, operand)
    elif name == "neg":
        operand = builder.binary(Op.SUB, Constant(dtype, 0), operand)
    return computed(Number(builder.convert(operand, dtype), value.weak), _on_literal(name), value)


def _on_literal(name: str) -> Callable[[Value], Value]:
    """A unary operator on a Python number, of which a bool counts as an integer."""
    return lambda number: getattr(operator, name)(int(number) if isinstance(number, bool) else number)


def truth(builder: Builder, value: Value) -> Operand:
    """A value as a condition."""
    if isinstance(value, Number):
        return builder.convert(value.operand, bool_)
    if isinstance(value, Reference):
        return builder.convert(builder.convert(value.pointer, uint64), bool_)
    if isinstance(value, tuple) or is_static(value):
        return Constant(bool_, int(bool(value)))
    raise CompileError(f"{describe(value)} is neither true nor false", fix="test an element or a field")


def boolean(operand: Operand) -> Value:
    """A condition as Python's own bool."""
    return bool(operand.value) if isinstance(operand, Constant) else Number(operand, Weak.LITERAL)


def negation(builder: Builder, value: Value) -> Value:
    return boolean(builder.binary(Op.XOR, truth(builder, value), 1))


def compare(context: Context, name: str, left: Value, right: Value) -> Value:
    builder = context.builder
    if name in ("is_not", "not_in"):
        return negation(builder, compare(context, "is_" if name == "is_not" else "in", left, right))
    if name == "is_":
        return _identical(builder, left, right)
    if name == "in":
        if not isinstance(right, tuple | str):
            raise CompileError(f"`in` needs a tuple, not {describe(right)}", fix="compare with < and ==")
        if is_static((left, right)) and not isinstance(left, Scalar):
            return fold(operator.contains, right, left)
        return combine(builder, Op.OR, [compare(context, "eq", left, item) for item in right])
    if is_static(left) and is_static(right):
        if isinstance(left, Scalar) or isinstance(right, Scalar):
            left, right = (str(as_dtype(side) or side) for side in (left, right))
        return fold(getattr(operator, name), left, right)
    if is_number(left) and is_number(right):
        return _compare_numbers(builder, name, left, right)
    for owner, other, special in ((left, right, name), (right, left, REFLECTED[name])):
        if _defines(owner, f"__{special}__"):
            return context.call(context.method(owner, f"__{special}__"), other)
    if name == "eq" and isinstance(left, Record) and isinstance(right, Record) and left.cls is right.cls:
        left, right = tuple(left.fields.values()), tuple(right.fields.values())
    if name == "ne":
        return negation(builder, compare(context, "eq", left, right))
    if name == "eq" and isinstance(left, tuple) and isinstance(right, tuple):
        pairs = zip(left, right, strict=False)
        return len(left) == len(right) and combine(
            builder, Op.AND, [compare(context, "eq", *p) for p in pairs]
        )
    if name == "eq" and any(side is None or isinstance(side, Reference) for side in (left, right)):
        return _identical(builder, left, right)
    raise _undefined(name, left, right)


def combine(builder: Builder, op: Op, values: list[Value]) -> Value:
    """Whether all (AND) or any (OR) of the values are true, with no branch."""
    result: Operand = Constant(bool_, int(op is Op.AND))
    for value in values:
        result = builder.binary(op, truth(builder, value), result)
    return boolean(result)


def _identical(builder: Builder, left: Value, right: Value) -> Value:
    if all(side is None or isinstance(side, Reference) for side in (left, right)):
        a, b = (builder.convert(x.pointer, uint64) if x else Constant(uint64, 0) for x in (left, right))
        return boolean(builder.compare(Comparison.EQ, a, b))
    if left is None or right is None or (is_static(left) and is_static(right)):
        return left is right
    raise CompileError("`is` compares only with None here", fix="use ==")


def _compare_numbers(builder: Builder, name: str, left: Value, right: Value) -> Value:
    """Integers compare by value, whatever their types can hold."""
    types = number_type(left), number_type(right)
    dtype, weak = promote(*types)
    weak = min(weak, Weak.LITERAL)
    if dtype.is_float:
        a, b = working_operand(builder, left, dtype), working_operand(builder, right, dtype)
        return Number(builder.compare(Comparison(name), a, b), weak)
    if any(isinstance(side, Number) and side.weak for side in (left, right)) and dtype.bits < 64:
        dtype = int64
    if any(isinstance(side, int) and not dtype.min <= side <= dtype.max for side in (left, right)):
        stand_ins = (side if isinstance(side, int) else 0 for side in (left, right))
        return Number(Constant(bool_, int(getattr(operator, name)(*stand_ins))), weak)
    result = builder.compare(Comparison(name), convert(builder, left, dtype), convert(builder, right, dtype))
    for side, stand_ins_if_negative in ((left, (-1, 0)), (right, (0, -1))):
        if dtype is uint64 and isinstance(side, Number) and side.dtype.is_signed and side.weak != Weak.BITS:
            outcome = Constant(bool_, int(getattr(operator, name)(*stand_ins_if_negative)))
            result = builder.select(
                builder.compare(Comparison.LT, operand_of(builder, side), 0), outcome, result
            )
    return Number(result, weak)
