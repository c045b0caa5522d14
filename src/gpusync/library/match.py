"""Which lanes hold my value, and whether all do. Floats match by their bits."""

from __future__ import annotations

from typing import Any

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import has, instruction, is_constant, static_assert, u32, u64
from gpusync.frontends.python.primitives import ballot, leading_zeros, static_range, trailing_zeros
from gpusync.frontends.python.primitives.threads import lane_bits
from gpusync.ir.ops import Op
from gpusync.library.shuffles import read_lane
from gpusync.library.words import to_word

HASH_BITS = 7
FEW_BITS = 10


@function
def match_any(value: Any, mask: Any = None, bits: int | None = None) -> Any:
    """The lanes of `mask` that hold the same value, the caller included.

    With `bits`, a constant, only that many of the value's lowest bits are compared, which is faster.
    """
    word = to_word(value)
    if bits is not None:
        valid = is_constant(bits) and 0 <= bits <= 8 * word.dtype.itemsize
        static_assert(valid, "bits must be a constant, from 0 to the width of the value")
        word = (u32(word) if bits <= 32 else word) & (1 << bits) - 1
        if bits <= FEW_BITS and (has("match.serial") or not has("match")):
            return _agreeing(word, 0, bits, mask)
    if has("match.serial"):
        return _match_by_hash(word, mask)
    if has("match"):
        return instruction(Op.MATCH_ANY, u64, lane_bits(mask), word)
    return match_any_by_ballots(word, mask)


@function
def match_all(value: Any, mask: Any = None) -> Any:
    """The lanes that take part if they all hold the same value, and otherwise 0."""
    if has("match"):
        return instruction(Op.MATCH_ALL, u64, lane_bits(mask), to_word(value))
    return match_all_by_ballots(value, mask)


@function
def match_any_by_ballots(value: Any, mask: Any = None) -> Any:
    """One round for each distinct value. Every lane stays to the last round, so the mask never changes."""
    word = to_word(value)
    unmatched, mine = ballot(True, mask), u64(0)
    while unmatched:
        same = read_lane(word, trailing_zeros(unmatched), mask) == word
        group = ballot(same, mask)
        mine = group if same else mine
        unmatched &= ~group
    return mine


@function
def match_all_by_ballots(value: Any, mask: Any = None) -> Any:
    word, members = to_word(value), ballot(True, mask)
    agreeing = ballot(read_lane(word, trailing_zeros(members), mask) == word, mask)
    return members if agreeing == members else u64(0)


@function
def _agreeing(word: Any, first: int, count: int, mask: Any) -> Any:
    """The lanes whose words have the same `count` bits from `first` on: one ballot for each bit."""
    lanes = ballot(True, mask)
    for bit in static_range(first, first + count):
        is_set = word & 1 << bit != 0
        votes = ballot(is_set, mask)
        lanes &= votes if is_set else ~votes
    return lanes


@function
def _match_by_hash(word: Any, mask: Any) -> Any:
    if everyone := match_all(word, mask):
        return everyone
    hashed = u32(word) * 0x9E3779B1
    if word.dtype.itemsize == 8:
        hashed += u32(word >> 32) * 0x85EBCA6B
    bucket = u32(_agreeing(hashed, 32 - HASH_BITS, HASH_BITS, mask))
    collided = read_lane(word, 31 - leading_zeros(bucket), mask) != word
    losers = u32(ballot(collided, mask))
    exact = u32(instruction(Op.MATCH_ANY, u64, lane_bits(mask), word if collided else 0))
    return u64(exact & losers if collided else bucket & ~losers)
