"""Find the lanes that hold the same value as the caller. Floats match by their bits."""

from __future__ import annotations

from typing import Any

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import (
    dtype_of,
    has,
    instruction,
    is_constant,
    static_assert,
    u32,
    u64,
)
from gpusync.frontends.python.primitives import ballot, static_range, trailing_zeros
from gpusync.frontends.python.primitives.threads import lane_bits
from gpusync.ir.ops import Op
from gpusync.library.mask_order import mask_last_in_match
from gpusync.library.match_serial import match_in_warp
from gpusync.library.position import whole_warp
from gpusync.library.shuffles import read_lane
from gpusync.library.words import to_word

FEW_BITS = 9
"""For keys of up to this many bits, a ballot for each bit is faster than the general method."""


@mask_last_in_match
@function
def match_any(value: Any, mask: Any = None, bits: Any = None) -> Any:
    """The lanes of `mask` that hold the same value, the caller included.

    With `bits`, a constant, only that many of the value's lowest bits are compared, which is faster.
    """
    word, few_bits = to_word(value), False
    if bits is not None:
        valid = is_constant(bits) and 0 < bits <= 8 * dtype_of(value).itemsize
        static_assert(valid, "bits must be a constant, from 1 to the width of the value")
        word = (u32(word) if bits <= 32 else word) & (1 << bits) - 1
        few_bits = bits <= FEW_BITS
    # A mask that names only some lanes would have to be tested at each ballot, so it gets the instruction.
    if has("match.serial") and lane_bits(mask) & whole_warp() == whole_warp():
        return match_in_warp(word, bits if few_bits else None)
    if has("match"):
        return instruction(Op.MATCH_ANY, u64, lane_bits(mask), word)
    return _match_bit_by_bit(word, bits, mask) if few_bits else match_any_by_ballots(word, mask)


@mask_last_in_match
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
def _match_bit_by_bit(word: Any, bits: int, mask: Any) -> Any:
    lanes = ballot(True, mask)
    for bit in static_range(bits):
        is_set = word & 1 << bit != 0
        votes = ballot(is_set, mask)
        lanes &= votes if is_set else ~votes
    return lanes
