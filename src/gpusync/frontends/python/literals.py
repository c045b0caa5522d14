"""Track the Python literals that a run-time number may be, so that its type can hold each of them.

After `v = x[i] if inside else 0`, the only Python number that `v` may be is 0, which every dtype holds. A
counter may be any Python integer, and so needs 64 bits.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from gpusync.frontends.formats import FORMATS
from gpusync.frontends.python.values import Literals, Number, Value
from gpusync.ir.types import FLOAT8, Scalar, bool_, float32, float64

MOST_LITERALS = 8
NONE: Literals = frozenset()
"""The number has a NumPy dtype on every path."""
ANY: Literals = frozenset([None])
"""The number may be a Python one that is known only at run time."""


def literals_of(value: Value) -> Literals:
    if not isinstance(value, Number):
        return _limited([value])
    if value.weak and not value.literals:
        return frozenset([False, True]) if value.dtype is bool_ else ANY
    return value.literals


def either(left: Literals, right: Literals) -> Literals:
    return ANY if ANY in (left, right) else _limited(left | right)


def _limited(numbers: Iterable[Value]) -> Literals:
    # A set finds a NaN only if it is the same object.
    distinct = frozenset(number if number == number else math.nan for number in numbers)
    return distinct if len(distinct) <= MOST_LITERALS else ANY


def is_small(dtype: Scalar) -> bool:
    """Whether a count or a sum would soon outgrow `dtype`. Only such NumPy numbers track their literals."""
    return dtype is not bool_ and dtype not in FLOAT8 and dtype.bits <= 16


def holds(dtype: Scalar, literals: Literals) -> bool:
    """Whether `dtype` holds each of the literals exactly."""
    return literals != ANY and all(_holds(dtype, number) for number in literals)


def _holds(dtype: Scalar, number: Value) -> bool:
    if not dtype.is_float:
        return bool(dtype.min <= number <= dtype.max)
    if number != number or abs(number) == math.inf or dtype is float64:
        return isinstance(number, float) or abs(number) <= 2**53
    digits, bias = FORMATS[dtype].fraction_bits + 1, FORMATS[dtype].bias
    numerator, denominator = abs(number).as_integer_ratio()
    odd = numerator // (numerator & -numerator or 1)
    is_in_range = denominator <= 2 ** (bias + digits - 2) and abs(number) < 2 ** (bias + 1)
    return bool(odd.bit_length() <= digits and is_in_range)


def are_in_range(literals: Literals) -> bool:
    """Whether no literal is known to fall outside float32's normal range once it is rounded.

    The usual spellings of that range's ends, such as 3.4028235e38, lie just outside it before rounding.
    """
    limits = np.finfo(np.float32)
    sizes = (abs(number) for number in literals if number and not _holds(float32, number))
    with np.errstate(over="ignore", under="ignore"):
        return all(limits.tiny <= np.float32(size) <= limits.max for size in sizes)


def computed(result: Value, function: Callable[..., Value], *operands: Value) -> Value:
    """`result`, with the literals that `function` gives on paths where all operands are Python numbers."""
    if not isinstance(result, Number) or not (result.weak or is_small(result.dtype)):
        return result
    choices = list(map(literals_of, operands))
    if not all(choices):
        return result
    try:
        literals = (
            ANY if ANY in choices else _limited(itertools.starmap(function, itertools.product(*choices)))
        )
    except (ArithmeticError, TypeError, ValueError):
        literals = ANY
    if any(isinstance(number, complex) for number in literals) or not holds(result.dtype, literals):
        literals = ANY
    return replace(result, literals=literals)
