"""Which lanes hold my value, and whether all do. Floats match by their bits."""

from __future__ import annotations

from typing import Any

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import has, instruction, u64
from gpusync.frontends.python.primitives import ballot, trailing_zeros
from gpusync.frontends.python.primitives.threads import lane_bits
from gpusync.ir.ops import Op
from gpusync.library.shuffles import read_lane
from gpusync.library.words import to_word


@function
def match_any(value: Any, mask: Any = None) -> Any:
    """The lanes of `mask` that hold the same value, the caller included."""
    if has("match"):
        return instruction(Op.MATCH_ANY, u64, lane_bits(mask), to_word(value))
    return match_any_by_ballots(value, mask)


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
