"""Reading another lane's value.

Every lane of `mask` makes the same call. A value from a lane that is outside it, or has exited, is junk.
`width` divides the warp into segments; it is a power of two, and the whole warp by default.
"""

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
from gpusync.frontends.python.primitives import ballot, lane_id, num_lanes, trailing_zeros
from gpusync.frontends.python.primitives.threads import lane_bits
from gpusync.ir.attributes import ShuffleDirection
from gpusync.ir.ops import Op
from gpusync.library.mask_order import mask_last_in_shuffle
from gpusync.library.position import lanes_below
from gpusync.library.words import from_word, to_word


@function
def _by_words(value: Any, exchange: Any, widest: int) -> Any:
    """Pass a number, or each of a tuple, through `exchange`, which takes words of up to `widest` bytes."""
    if isinstance(value, tuple):
        return tuple(_by_words(item, exchange, widest) for item in value)
    word = to_word(value)
    if word.dtype.itemsize <= widest:
        return from_word(exchange(word), dtype_of(value))
    low, high = exchange(u32(word)), exchange(u32(word >> 32))
    return from_word(u64(high) << 32 | low, dtype_of(value))


@function
def _segment(width: Any) -> int:
    if width is None:
        return u32(num_lanes())
    static_assert(dtype_of(width).kind in "iu", "a shuffle's width must be an integer")
    if is_constant(width):
        valid = 0 < width <= num_lanes() and width & width - 1 == 0
        static_assert(
            valid, f"a shuffle's width must be a power of two, up to the warp's {int(num_lanes())} lanes"
        )
    return u32(width)


@function
def read_lane(value: Any, lane: Any, mask: Any) -> Any:
    """The value of a lane that is known to be in the warp."""
    lanes, source = lane_bits(mask), u32(lane)
    widest = 8 if has("shuffle.64") else 4
    return _by_words(value, lambda word: instruction(Op.SHUFFLE, word.dtype, lanes, word, source), widest)


@mask_last_in_shuffle
@function
def shuffle_idx(value: Any, lane: Any, width: Any = None, mask: Any = None) -> Any:
    """The value of `lane` in the caller's segment. The lane wraps at the width."""
    static_assert(dtype_of(lane).kind != "f", "a lane must be an integer")
    within = _segment(width) - 1
    return read_lane(value, (u32(lane_id()) & ~within | u32(lane) & within) & u32(num_lanes() - 1), mask)


@function
def _shuffle_relative(direction: ShuffleDirection, value: Any, distance: Any, width: Any, mask: Any) -> Any:
    static_assert(dtype_of(distance).kind != "f", "a shuffle's distance must be an integer")
    segment = _segment(width)
    step = u32(distance) if u64(distance) < segment else u32(0)
    if has("shuffle.relative"):
        lanes = lane_bits(mask)
        return _by_words(
            value,
            lambda word: instruction(
                Op.SHUFFLE_RELATIVE, u32, lanes, word, step, segment, attribute=direction
            ),
            4,
        )
    lane = u32(lane_id())
    if direction is ShuffleDirection.XOR:
        source = lane ^ step
    else:
        source = lane - step if direction is ShuffleDirection.UP else lane + step
    return read_lane(value, (source if source ^ lane < segment else lane) & u32(num_lanes() - 1), mask)


@mask_last_in_shuffle
@function
def shuffle_up(value: Any, delta: Any, width: Any = None, mask: Any = None) -> Any:
    """The value of the lane `delta` before this one, or the caller's own if that is outside its segment."""
    return _shuffle_relative(ShuffleDirection.UP, value, delta, width, mask)


@mask_last_in_shuffle
@function
def shuffle_down(value: Any, delta: Any, width: Any = None, mask: Any = None) -> Any:
    """The value of the lane `delta` after this one, or the caller's own if that is outside its segment."""
    return _shuffle_relative(ShuffleDirection.DOWN, value, delta, width, mask)


@mask_last_in_shuffle
@function
def shuffle_xor(value: Any, bits: Any, width: Any = None, mask: Any = None) -> Any:
    """The value of lane `lane_id() ^ bits`, or the caller's own if that is outside its segment."""
    return _shuffle_relative(ShuffleDirection.XOR, value, bits, width, mask)


@function
def read_first_lane(value: Any, mask: Any = None) -> Any:
    """The value of the lowest lane of `mask` that has not exited."""
    if mask is None and has("read_first_lane"):
        return _by_words(value, lambda word: instruction(Op.READ_FIRST_LANE, u32, word), 4)
    return read_lane(value, trailing_zeros(ballot(True, mask)), mask)


@function
def is_first_lane(mask: Any = None) -> Any:
    """Whether this is the lowest lane of `mask` that has not exited."""
    return ballot(True, mask) & lanes_below() == 0
