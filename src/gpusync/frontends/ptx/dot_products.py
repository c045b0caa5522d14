"""The dot product of NVIDIA's tensor cores, from which every matrix instruction is built.

The products of floats are exact. They and the addend are aligned to the largest exponent among them, cut to a
fixed number of bits below it, and summed. A product's exponent is the sum of its factors' exponents.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from gpusync.frontends.formats import F32, UE8M0, Format
from gpusync.frontends.ptx.types import PtxType
from gpusync.frontends.rounding import exponent_of, narrow, power_of_two, widen
from gpusync.ir.attributes import MathFunction
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.types import UNSIGNED, float64, int32, int64, uint32

_EXPONENT_OF_ZERO = -2000
_LOWEST_EXPONENT = -133
"""An H100 aligns terms to this exponent if all of theirs are lower."""


class Product(NamedTuple):
    """The types and the rounding of D = A * B + C."""

    left: PtxType
    right: PtxType
    result: PtxType
    saturates: bool = False
    passes: int = 1
    """In how many parts the products are summed, each rounded to the result's type."""
    aligned_bits: int = 25
    """How many bits of each term are kept below the largest exponent."""
    result_bits: int = F32.fraction_bits
    """How many bits of a float32 result's fraction are kept."""


class Factor(NamedTuple):
    """An element of a matrix, decoded once for all the products that it enters."""

    value: Num
    """A float64, or an int32. Single bits stay together in their uint32."""
    exponent: Num

    def times(self, other: Factor) -> Factor:
        """The exact product of two floats, such as an element and its block's scale."""
        return Factor(self.value * other.value, self.exponent + other.exponent)


def factors(words: Sequence[Num], type_: PtxType) -> list[Factor]:
    """The elements that are packed in some integers, lowest first."""
    none = words[0].code.constant(int32, 0)
    if type_.bits == 1:
        return [Factor(part, none) for word in words for part in word.split(uint32)]
    elements = [element for word in words for element in _unpack(word, type_)]
    if type_.format is None or type_.bits == 64:
        return [Factor(element if type_.format else element.to(int32), none) for element in elements]
    return [_float_factor(element, type_.format) for element in elements]


def _unpack(word: Num, type_: PtxType) -> list[Num]:
    if type_.bits >= 8:
        return word.split(type_.scalar)
    return [byte << shift >> 4 for byte in word.split(type_.scalar) for shift in (4, 0)]


def _float_factor(element: Num, format_: Format) -> Factor:
    number = widen(element, format_)
    magnitude = number.signed & F32.nan
    exponent = ((magnitude >> F32.fraction_bits) - F32.bias).max((format_ != UE8M0) - format_.bias)
    return Factor(number.to(float64), magnitude.eq(0).pick(_EXPONENT_OF_ZERO, exponent))


def dot(product: Product, addend: Num, row: Sequence[Factor], column: Sequence[Factor]) -> Num:
    """Emit one element of D inline. It and the addend have the result's `scalar` type."""
    pairs = [(x.value, y.value) for x, y in zip(row, column, strict=True)]
    if product.left.bits == 1:
        return sum(((x & y).apply(Op.POPCOUNT).to(int32) for x, y in pairs), addend)
    if product.left.format is None:
        total = sum((x * y for x, y in pairs), addend.like(0)).to(int64) + addend.to(int64)
        return (total.max(int32.min).min(int32.max) if product.saturates else total).to(int32)
    if addend.type is float64:
        for x, y in pairs:
            addend = x.math(MathFunction.FMA, y, addend)
        return addend
    terms, step = [x.times(y) for x, y in zip(row, column, strict=True)], len(row) // product.passes
    for start in range(0, len(terms), step):
        addend = _aligned_sum(product, addend, terms[start : start + step])
    return addend


def _aligned_sum(product: Product, addend: Num, products: Sequence[Factor]) -> Num:
    format_ = product.result.format or F32
    terms = [_float_factor(addend, format_), *products]
    top = functools.reduce(Num.max, (term.exponent for term in terms))
    scale = power_of_two((product.aligned_bits - top.max(_LOWEST_EXPONENT)).to(int64))
    total = sum(((term.value * scale).math(MathFunction.TRUNC) for term in terms), scale.like(0)) / scale
    # A float16 sum is rounded. Though a float32 sum is truncated, it overflows to infinity.
    if format_ == F32:
        scale = power_of_two(product.result_bits - exponent_of(total).max(1 - F32.bias).min(F32.bias))
        total = (total * scale).math(MathFunction.TRUNC) / scale
    rounded = narrow(total, format_).unsigned
    return rounded.eq(format_.sign).pick(0, rounded).view(product.result.scalar)  # A zero is never negative.


def kept_by_sparse_row(column: Sequence[Num], metadata: Num, bits: int) -> list[Num]:
    """The elements of a column of B that a sparse row of A meets, each of `bits` bits.

    Each of `column` holds four elements, of which two are kept. Two bits of the metadata choose each one.
    """
    return [
        (column[index // 2] >> (metadata >> 2 * index & 3) * bits).to(UNSIGNED[bits])
        for index in range(2 * len(column))
    ]


def packed_dot(product: Product, addend: Num, row: Sequence[Num], column: Sequence[Num]) -> Num:
    """As `dot`, but as a call of a shared routine, for a row and a column that are packed in integers."""
    return addend.code.call(_packed_dot, product, len(row), addend, *row, *column)[0]


def _packed_dot(product: Product, row_words: int, addend: Num, *words: Num) -> list[Num]:
    row, column = factors(words[:row_words], product.left), factors(words[row_words:], product.right)
    return [dot(product, addend, row, column)]
