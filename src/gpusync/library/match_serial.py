"""`match_any` for a whole NVIDIA warp, whose instruction takes a step for each distinct value.

Ballots do most of the work, at a fixed cost for each bit. The instruction runs on a separate unit, at the
same time as the ballots, so it is given as much as it can finish in that time. No memory is used.
"""

from __future__ import annotations

from typing import Any

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import instruction, u32, u64
from gpusync.frontends.python.primitives import leading_zeros
from gpusync.ir.ops import ALL_LANES, Op
from gpusync.library.shuffles import read_lane

# The bits that the ballots test. ptxas 13.0 moves a byte's low seven bits into predicates in one instruction,
# and gives up if it then runs out of predicates. So no byte here has more than five of those bits.
TOP = 29
SEVEN_BITS = 0x1FC0_0000
EIGHT_BITS = 0x9FC0_0000


@function
def match_in_warp(word: Any, few_bits: Any) -> Any:
    """`few_bits` is how many bits the words have, if it is at most 9, and otherwise None."""
    if everyone := instruction(Op.MATCH_ALL, u64, u64(ALL_LANES), word):
        return everyone
    return _by_hash(word) if few_bits is None else _by_bits(word, few_bits)


@function
def _by_hash(word: Any) -> Any:
    """Sort the lanes into buckets by a hash, and leave to the instruction only those that collide.

    Each lane XORs its word with that of its bucket's highest lane, and the instruction matches the results.
    Nearly all of them are zero, so it meets few distinct values. Its steps take twice as long for 64 bits,
    which makes one more ballot worth its cost.
    """
    hashed = u32(word) * 0x9E3779B1
    if word.dtype.itemsize == 8:
        bucket = _match(hashed + u32(word >> 32) * 0x85EBCA6B, u32(EIGHT_BITS))
    else:
        bucket = _match(hashed, u32(SEVEN_BITS))
    return bucket & _match(word ^ read_lane(word, 31 - leading_zeros(u32(bucket)), None))


@function
def _by_bits(word: Any, bits: int) -> Any:
    spare = bits // 4
    lanes = _match(u32(word) << TOP - bits, u32((1 << TOP) - (1 << TOP - bits + spare)))
    return lanes & _match(word & (1 << spare) - 1) if spare else lanes


@function
def _match(word: Any, *bits: Any) -> Any:
    """The instruction itself, or a ballot for each of `bits`."""
    return instruction(Op.MATCH_ANY, u64, u64(ALL_LANES), word, *bits)
