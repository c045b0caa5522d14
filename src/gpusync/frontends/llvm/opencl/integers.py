"""Functions of integers."""

from __future__ import annotations

from gpusync.frontends.llvm.calls import bits
from gpusync.frontends.llvm.calls.table import Call
from gpusync.frontends.llvm.opencl.table import componentwise, function, numbers_of
from gpusync.frontends.llvm.types import Kind
from gpusync.frontends.llvm.values import Typed
from gpusync.ir.numbers import Num, join

componentwise("abs", "integer")(abs)
componentwise("(clz|ctz|popcount)", "unsigned")(bits.count_bits)
componentwise("(min|max)", "number number")(bits.extreme)
componentwise("(add|sub)_sat", "integer integer")(bits.saturating)
componentwise("mul_hi", "integer integer")(bits.multiply_high)


@componentwise("clamp", "number number number")
def clamp(a: Num, low: Num, high: Num) -> Num:
    return a.max(low).min(high)


@componentwise("abs_diff", "integer integer")
def distance(a: Num, b: Num) -> Num:
    return a.max(b) - a.min(b)


@componentwise("(r?)hadd", "integer integer")
def mean(rounds_up: str, a: Num, b: Num) -> Num:
    return (a >> 1) + (b >> 1) + ((a | b if rounds_up else a & b) & 1)


@componentwise("rotate", "unsigned unsigned")
def rotate(a: Num, count: Num) -> Num:
    return bits.funnel_shift("l", a, a, count)


@componentwise("mad_hi", "integer integer integer")
def add_to_high_product(a: Num, b: Num, c: Num) -> Num:
    return bits.multiply_high(a, b) + c


@componentwise("mad_sat", "integer integer integer")
def add_to_product_saturating(a: Num, b: Num, c: Num) -> Num:
    """The sum is made at twice the width, as a high and a low half."""
    type_, top = a.type, a.type.bits - 1
    low = a * b + c
    high = bits.multiply_high(a, b) + (low.unsigned < c.unsigned).to(type_)
    if type_.is_signed:
        high += c >> top
    fits = high.eq(low >> top if type_.is_signed else 0)
    return fits.pick(low, (high < 0).pick(a.like(type_.min), type_.max))


@componentwise("mul24", "integer integer")
@componentwise("mad24", "integer integer integer")
def multiply_24(a: Num, b: Num, c: Num | int = 0) -> Num:
    """The result is defined only for operands that fit in 24 bits. Others lose their top, as on AMD."""
    return bits.multiply_24(a, b) + c


@function("upsample", "any any")
def upsample(call: Call, high: Typed, low: Typed) -> list[Num]:
    if high.require(Kind.INTEGER).type is not low.type or high.type.element.bits > 32:
        raise call.mismatch()
    return [*map(join, zip(numbers_of(call, low), numbers_of(call, high), strict=True))]
