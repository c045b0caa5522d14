"""Arithmetic on integers of more than 64 bits, each of which is held in limbs, lowest first."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from gpusync.frontends.llvm.types import LIMB, Type
from gpusync.frontends.llvm.values import as_signed, wrapped
from gpusync.frontends.refusals import Unsupported
from gpusync.ir.numbers import Num
from gpusync.ir.ops import Op
from gpusync.ir.types import uint64

WIDEST_DIVISION = 256
_SIGNED = ("ashr", "sdiv", "srem")


def binary(opcode: str, type_: Type, left: Sequence[Num], right: Sequence[Num]) -> list[Num]:
    a, b = [limb.to(uint64) for limb in left], [limb.to(uint64) for limb in right]
    if opcode in _SIGNED:
        a[-1], b[-1] = (as_signed(each[-1], type_.leaves[-1][1].bits).to(uint64) for each in (left, right))
    zero = a[0].like(0)
    if opcode == "add":
        result = _sum(a, b, zero)
    elif opcode == "sub":
        result = _sum(a, [~limb for limb in b], zero + 1)
    elif opcode == "mul":
        result = _product(a, b)
    elif opcode == "shl":
        result = _shifted([zero] * len(a) + a, -b[0] + LIMB * len(a), len(a), zero)
    elif opcode == "lshr":
        result = _shifted(a, b[0], len(a), zero)
    elif opcode == "ashr":
        result = _shifted(a, b[0], len(a), _sign(a))
    elif type_.bits > WIDEST_DIVISION:
        raise Unsupported(f"{opcode} of {type_}")
    else:
        a_sign, b_sign = (_sign(a), _sign(b)) if opcode in _SIGNED else (zero, zero)
        both = zero.code.call(_divided, *_with_sign(a, a_sign), *_with_sign(b, b_sign))
        quotient, remainder = both[: len(a)], both[len(a) :]
        result = _with_sign(quotient, a_sign ^ b_sign) if "div" in opcode else _with_sign(remainder, a_sign)
    return [wrapped(limb, leaf.bits) for limb, (_, leaf) in zip(result, type_.leaves, strict=True)]


def _sum(a: Sequence[Num], b: Sequence[Num], carry: Num) -> list[Num]:
    result = []
    for x, y in zip(a, b, strict=True):
        partial = x + y
        result.append(partial + carry)
        carry = ((partial < x) | (result[-1] < partial)).to(uint64)
    return result


def _product(a: Sequence[Num], b: Sequence[Num]) -> list[Num]:
    zero = a[0].like(0)
    result = [zero] * len(a)
    for position, factor in enumerate(b):
        low = [zero] * position + [limb * factor for limb in a]
        high = [zero] * (position + 1) + [limb.apply(Op.MUL_HIGH, factor) for limb in a]
        result = _sum(_sum(result, low[: len(a)], zero), high[: len(a)], zero)
    return result


def _sign(limbs: Sequence[Num]) -> Num:
    """All ones for a negative number, or else zero."""
    return (limbs[-1].signed >> LIMB - 1).unsigned


def _with_sign(limbs: Sequence[Num], sign: Num) -> list[Num]:
    return _sum([limb ^ sign for limb in limbs], [sign.like(0)] * len(limbs), sign & 1)


def _divided(*limbs: Num) -> list[Num]:
    """From the limbs of a dividend and a divisor, long division gives the quotient's and the remainder's."""
    count, code, zero = len(limbs) // 2, limbs[0].code, limbs[0].like(0)
    # The dividend's bits move up into the remainder, and the quotient's take their place.
    state = [*map(code.variable, [*limbs[:count], *[zero] * (count + 1)])]
    with code.repeat(LIMB * count):
        doubled = _sum(state, state, zero)
        reduced = _sum(doubled[count:], [~limb for limb in (*limbs[count:], zero)], zero + 1)
        fits = _sign(reduced).eq(0)
        new = [doubled[0] | fits.to(uint64), *doubled[1:count], *map(fits.pick, reduced, doubled[count:])]
        for register, limb in zip(state, new, strict=True):
            register.assign(limb)
    return state[:-1]


def _shifted(limbs: Sequence[Num], distance: Num, count: int, fill: Num) -> list[Num]:
    """`count` limbs of the bits from `distance` upwards. Each limb past the last is `fill`."""
    whole, within = distance / LIMB, distance % LIMB

    def limb_at(position: int) -> Num:
        found = fill
        for candidate in range(position, len(limbs)):
            found = whole.eq(candidate - position).pick(limbs[candidate], found)
        return found

    chosen = [*map(limb_at, range(count + 1))]
    return [low >> within | high << 1 << (LIMB - 1 - within) for low, high in itertools.pairwise(chosen)]
