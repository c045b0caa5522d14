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


def binary(opcode: str, type_: Type, left: Sequence[Num], right: Sequence[Num]) -> list[Num]:
    a, b = [limb.to(uint64) for limb in left], [limb.to(uint64) for limb in right]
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
        top = as_signed(left[-1], type_.leaves[-1][1].bits).to(uint64)
        result = _shifted([*a[:-1], top], b[0], len(a), (top.signed >> LIMB - 1).unsigned)
    else:
        raise Unsupported(f"{opcode} of {type_}")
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


def _shifted(limbs: Sequence[Num], distance: Num, count: int, fill: Num) -> list[Num]:
    """So many limbs of the bits from `distance` upwards. Each limb past the last is `fill`."""
    whole, within = distance / LIMB, distance % LIMB

    def limb_at(position: int) -> Num:
        found = fill
        for candidate in range(position, len(limbs)):
            found = whole.eq(candidate - position).pick(limbs[candidate], found)
        return found

    chosen = [*map(limb_at, range(count + 1))]
    return [low >> within | high << 1 << (LIMB - 1 - within) for low, high in itertools.pairwise(chosen)]
