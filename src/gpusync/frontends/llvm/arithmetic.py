"""The meaning of LLVM's binary operations and comparisons, which instructions and constants share.

Where LLVM gives poison, the result is that of AMD's hardware: a shift takes only the low bits of its count.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from gpusync.frontends.llvm import wide
from gpusync.frontends.llvm.types import I1, Kind, Type, shaped_like
from gpusync.frontends.llvm.values import (
    Typed,
    as_float,
    as_signed,
    as_unsigned,
    from_float,
    gathered,
    wrapped,
)
from gpusync.frontends.refusals import Malformed
from gpusync.ir.attributes import Comparison, MathFunction
from gpusync.ir.numbers import Num

Binary = Callable[[Num, Num], Num]


def quotient(a: Num, b: Num) -> Num:
    """The host must not trap, so division by zero gives all ones, and the most negative number wraps."""
    if not a.type.is_signed:
        return b.eq(0).pick(-1, a / b.max(1))
    return b.eq(0).pick(-1, b.eq(-1).pick(-a, a / (b.eq(0) | b.eq(-1)).pick(1, b)))


def remainder(a: Num, b: Num) -> Num:
    return a - quotient(a, b) * b


def float_remainder(a: Num, b: Num) -> Num:
    return a.code.call(_float_remainder, a, b)[0]


def _float_remainder(a: Num, b: Num) -> list[Num]:
    """C's `fmod`, by long division, in which each subtraction is exact."""
    code, divisor = a.code, abs(b)
    is_valid = (abs(a) < float("inf")) & (divisor > 0)
    left, step = code.variable(is_valid.pick(abs(a), float("nan"))), code.variable(divisor)
    with code.loop(lambda: step * 2 <= left):
        step.assign(step * 2)
    with code.loop(lambda: left >= divisor):
        left.assign((left >= step).pick(left - step, left))
        step.assign(step * 0.5)
    return [left.math(MathFunction.COPYSIGN, a)]


def _count(count: Num) -> Num:
    return count & count.type.bits - 1


BITWISE: dict[str, Binary] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_UNSIGNED: dict[str, Binary] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "udiv": quotient,
    "urem": remainder,
    "shl": lambda a, b: a << _count(b),
    "lshr": lambda a, b: a >> _count(b),
}
_SIGNED: dict[str, Binary] = {"sdiv": quotient, "srem": remainder, "ashr": _UNSIGNED["lshr"]}
_FLOAT: dict[str, Binary] = {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
    "frem": float_remainder,
}
BINARY = (*BITWISE, *_UNSIGNED, *_SIGNED, *_FLOAT)


def binary(opcode: str, a: Typed, b: Typed) -> Typed:
    if a.require(Kind.FLOAT if opcode in _FLOAT else Kind.INTEGER).type is not b.type:
        raise Malformed(f"the operands are {a.type} and {b.type}")
    pairs = zip(a.elements, b.elements, strict=True)
    return gathered(a.type, (_binary(opcode, x.type, x.parts, y.parts) for x, y in pairs))


def _binary(opcode: str, type_: Type, a: Sequence[Num], b: Sequence[Num]) -> list[Num]:
    if opcode in BITWISE:
        return [*map(BITWISE[opcode], a, b)]
    if len(a) > 1:
        return wide.binary(opcode, type_, a, b)
    if opcode in _FLOAT:
        return [from_float(_FLOAT[opcode](as_float(a[0], type_), as_float(b[0], type_)), type_)]
    if opcode in _SIGNED:
        result = _SIGNED[opcode](as_signed(a[0], type_.bits), as_signed(b[0], type_.bits))
    else:
        result = _UNSIGNED[opcode](as_unsigned(a[0]), as_unsigned(b[0]))
    return [wrapped(result, type_.bits)]


_INTEGER_PREDICATES = {"eq", "ne", *(sign + order for sign in "us" for order in ("lt", "le", "gt", "ge"))}
_ORDERED: dict[str, Binary] = {
    "false": lambda a, b: a.code.constant(I1.held, False),
    "oeq": Num.eq,
    "olt": operator.lt,
    "ole": operator.le,
    "ogt": operator.gt,
    "oge": operator.ge,
    "one": lambda a, b: (a < b) | (a > b),
    "ord": lambda a, b: a.eq(a) & b.eq(b),
}
_OPPOSITES = dict(zip(["true", "une", "uge", "ugt", "ule", "ult", "ueq", "uno"], _ORDERED, strict=True))


def compare_integers(predicate: str, a: Typed, b: Typed) -> Typed:
    if predicate not in _INTEGER_PREDICATES:
        raise Malformed(f"`{predicate}` is not a comparison of integers")
    pairs = zip(a.require(Kind.INTEGER, Kind.POINTER).elements, b.elements, strict=True)
    return Typed(shaped_like(a.type, I1), [_compare_integers(predicate, x, y) for x, y in pairs])


def _compare_integers(predicate: str, a: Typed, b: Typed) -> Num:
    """Wide integers are compared at their highest limbs that differ."""
    comparison = Comparison(predicate[-2:])
    limbs = [(as_unsigned(x), as_unsigned(y)) for x, y in zip(a.parts, b.parts, strict=True)]
    if predicate[0] == "s" and a.type.kind is Kind.INTEGER:
        top = a.type.leaves[-1][1].bits
        limbs[-1] = as_signed(a.parts[-1], top), as_signed(b.parts[-1], top)
    result = limbs[0][0].compare(comparison, limbs[0][1])
    for x, y in limbs[1:]:
        result = x.eq(y).pick(result, x.compare(comparison, y))
    return result


def compare_floats(predicate: str, a: Typed, b: Typed) -> Typed:
    if predicate not in _ORDERED and predicate not in _OPPOSITES:
        raise Malformed(f"`{predicate}` is not a comparison of floats")
    holds, leaf = _ORDERED[_OPPOSITES.get(predicate, predicate)], a.require(Kind.FLOAT).type.element
    results = [holds(as_float(x, leaf), as_float(y, leaf)) for x, y in zip(a.parts, b.parts, strict=True)]
    return Typed(shaped_like(a.type, I1), [~each for each in results] if predicate in _OPPOSITES else results)
