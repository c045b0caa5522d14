"""Functions of integers."""

from __future__ import annotations

import functools

from gpusync.frontends.llvm.arithmetic import BINARY, binary
from gpusync.frontends.llvm.calls.table import Call, builtin, elementwise
from gpusync.frontends.llvm.types import Kind
from gpusync.frontends.llvm.values import Typed, as_signed, as_unsigned, words_of, wrapped
from gpusync.frontends.refusals import Unsupported
from gpusync.ir.numbers import Num, join
from gpusync.ir.ops import Op
from gpusync.ir.types import int8, int32, int64, uint8, uint32, uint64

_COUNTS = {
    **dict.fromkeys(["ctpop", "popcount"], Op.POPCOUNT),
    **dict.fromkeys(["ctlz", "clz"], Op.LEADING_ZEROS),
    **dict.fromkeys(["cttz", "ctz"], Op.TRAILING_ZEROS),
    "bitreverse": Op.REVERSE_BITS,
}


@builtin(
    "llvm.(?:expect|expect.with.probability|ssa.copy|launder.invariant.group|strip.invariant.group)",
    "any ...",
)
def first_argument(call: Call, value: Typed, *hints: Typed) -> Typed:
    return value


@builtin(
    "llvm.(?:assume|donothing|sideeffect|lifetime.start|lifetime.end|stackrestore|prefetch|fake.use)", "..."
)
def no_effect(call: Call, *arguments: Typed) -> None:
    """These only inform the compiler or a cache."""


@builtin("llvm.(?:is.constant|stacksave)", "...")
def nothing_known(call: Call, *arguments: Typed) -> Num:
    return call.code.constant(uint64, 0)


@elementwise("llvm.(ctpop|bitreverse)", "unsigned")
@elementwise("llvm.(ctlz|cttz)", "unsigned flag")
@elementwise(r"__ockl_(clz|ctz|popcount)_u\d+", "unsigned")
def count_bits(name: str, a: Num) -> Num:
    return a.apply(_COUNTS[name])


@elementwise("llvm.bswap", "unsigned")
def swap_bytes(a: Num) -> Num:
    return join(a.split(uint8)[::-1])


@elementwise("llvm.abs", "signed flag")
def magnitude(a: Num) -> Num:
    return abs(a)


@elementwise("llvm.s(min|max)", "signed signed")
@elementwise("llvm.u(min|max)", "unsigned unsigned")
def extreme(name: str, a: Num, b: Num) -> Num:
    return a.min(b) if name == "min" else a.max(b)


@elementwise("llvm.scmp", "signed signed")
@elementwise("llvm.ucmp", "unsigned unsigned")
def three_way(a: Num, b: Num) -> Num:
    return (a > b).to(int8) - (a < b).to(int8)


@elementwise("llvm.fsh(l|r)", "unsigned unsigned unsigned")
def funnel_shift(direction: str, high: Num, low: Num, count: Num) -> Num:
    top = high.type.bits - 1
    count &= top
    return (
        high << count | low >> 1 >> (top - count)
        if direction == "l"
        else low >> count | high << 1 << (top - count)
    )


@elementwise("llvm.s(add|sub|mul).with.overflow", "signed signed")
@elementwise("llvm.u(add|sub|mul).with.overflow", "unsigned unsigned")
def with_overflow(operation: str, a: Num, b: Num) -> tuple[Num, Num]:
    result = a.binary(Op[operation.upper()], b)
    if operation == "mul":
        return result, a.apply(Op.MUL_HIGH, b).ne(result >> a.type.bits - 1 if a.type.is_signed else 0)
    went_back = result < a if operation == "add" else result > a
    return result, went_back ^ (b < 0) if a.type.is_signed else went_back


@elementwise("llvm.s(add|sub).sat", "signed signed")
@elementwise("llvm.u(add|sub).sat", "unsigned unsigned")
@elementwise(r"__ockl_(add|sub)_sat_i\d+", "signed signed")
@elementwise(r"__ockl_(add|sub)_sat_u\d+", "unsigned unsigned")
def saturating(operation: str, a: Num, b: Num) -> Num:
    (result, overflows), type_ = with_overflow(operation, a, b), a.type
    is_too_small = a < 0 if type_.is_signed else overflows.like(operation == "sub")
    return overflows.pick(is_too_small.pick(a.like(type_.min), type_.max), result)


@elementwise(r"__ockl_mul_hi_i\d+", "signed signed")
@elementwise(r"__ockl_mul_hi_u\d+", "unsigned unsigned")
def multiply_high(a: Num, b: Num) -> Num:
    return a.apply(Op.MUL_HIGH, b)


@elementwise("__ockl_mul24_i32|llvm.amdgcn.mul.i24", "signed signed")
@elementwise("__ockl_mul24_u32|llvm.amdgcn.mul.u24", "unsigned unsigned")
def multiply_24(a: Num, b: Num) -> Num:
    return (a << 8 >> 8) * (b << 8 >> 8)


@elementwise("__ockl_sadd_u32", "unsigned unsigned unsigned")
def sum_of_absolute_difference(a: Num, b: Num, c: Num) -> Num:
    return a.max(b) - a.min(b) + c


@builtin("llvm.amdgcn.(s|u)bfe", "i32 i32 i32")
def extract_field(call: Call, sign: str, a: Num, start: Num, width: Num) -> Num:
    number, spare = a.signed if sign == "s" else a, -width & 31
    return spare.eq(0).pick(0, number >> (start & 31) << spare >> spare)


@builtin("llvm.amdgcn.alignbyte", "i32 i32 i32")
def align_bytes(call: Call, high: Num, low: Num, count: Num) -> Num:
    return join([low, high]) >> (count & 3) * 8


@builtin("llvm.amdgcn.perm", "i32 i32 i32")
def permute_bytes(call: Call, high: Num, low: Num, selectors: Num) -> Num:
    """A selector names a byte, the sign of one of the four halves, zero (12) or else all ones."""
    source = join([low, high])

    def selected(selector: Num) -> Num:
        byte = (source >> (selector & 7) * 8).to(uint8)
        sign = ((source >> (selector & 3) * 16 + 8).to(int8) >> 7).to(uint8)
        return (selector < 8).pick(byte, (selector < 12).pick(sign, selector.eq(12).pick(byte.like(0), 0xFF)))

    return join([*map(selected, selectors.split(uint8))])


@builtin("(?:__ockl_|llvm.amdgcn.)(s|u)dot(2|4|8)", "any any i32 constant")
def dot_product(call: Call, sign: str, count: str, a: Typed, b: Typed, start: Num, clamps: int) -> Num:
    if a.require(Kind.INTEGER).type is not b.type or a.type.bits != 32:
        raise call.mismatch()
    result, width = int32 if sign == "s" else uint32, 32 // int(count)
    x, y = (words_of(each)[0].to(result) for each in (a, b))
    total = start.to(result).to(int64)
    for above in range(0, 32, width):
        total += (x << above >> 32 - width).to(int64) * (y << above >> 32 - width).to(int64)
    return total.max(result.min).min(result.max) if clamps else total


@builtin("llvm.vector.reduce.(add|mul|and|or|xor|[su]min|[su]max)", "any")
def reduce_vector(call: Call, operation: str, vector: Typed) -> Typed:
    elements = vector.require(Kind.INTEGER).elements
    if operation in BINARY:
        return functools.reduce(functools.partial(binary, operation), elements)
    bits = vector.type.element.bits
    if len(elements[0].parts) > 1:
        raise Unsupported(call.name)
    numbers = (as_signed(part, bits) if operation[0] == "s" else as_unsigned(part) for part in vector.parts)
    return Typed(
        elements[0].type,
        [wrapped(functools.reduce(functools.partial(extreme, operation[1:]), numbers), bits)],
    )
