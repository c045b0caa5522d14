"""Reductions and scans over a warp's lanes and a block's threads.

`op` is any associative function of two values, or the name of one: "add", "min", "max", "and", "or", "xor".
It need not commute, and needs no identity: values are combined in the order of their threads, and a thread
that is outside the mask, has exited or never existed is left out.
"""

from __future__ import annotations

import operator
from typing import Any

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import dtype_of, has, i32, i64, instruction, static_assert, u32
from gpusync.frontends.python.primitives import (
    atomic_xor,
    ballot,
    lane_id,
    leading_zeros,
    num_lanes,
    popcount,
    shared_array,
    static_range,
    sync_threads,
    trailing_zeros,
)
from gpusync.frontends.python.primitives.memory import arbitrary_shared_array
from gpusync.frontends.python.primitives.threads import lane_bits
from gpusync.ir.attributes import Reduction
from gpusync.ir.ops import Op
from gpusync.library.position import MOST_THREADS, lanes_below, warp_id, whole_warp
from gpusync.library.shuffles import read_lane, shuffle_up, shuffle_xor

NAMES = "add", "min", "max", "and", "or", "xor"
FUNCTIONS: tuple[Any, ...] = operator.add, min, max, operator.and_, operator.or_, operator.xor


@function
def _function(op: Any) -> Any:
    if not isinstance(op, str):
        return op
    static_assert(op in NAMES, f"{op!r} is not a known operation", f"use a function, or one of {NAMES!r}")
    return FUNCTIONS[NAMES.index(op)]


@function
def _name_of(op: Any) -> Any:
    return NAMES[FUNCTIONS.index(op)] if op in FUNCTIONS else op


@function
def _combine(op: Any, earlier: Any, later: Any) -> Any:
    """`op` of the two, in their type. The named operations work on tuples item by item."""
    if isinstance(earlier, tuple) and _name_of(op) in NAMES:
        return tuple(_combine(op, *pair) for pair in zip(earlier, later, strict=True))
    return _like(earlier, _function(op)(earlier, later))


@function
def _like(model: Any, value: Any) -> Any:
    """`value` in the dtype of `model`, item by item for a tuple."""
    if isinstance(model, tuple):
        return tuple(
            _like(item, value[place] if isinstance(value, tuple) else value)
            for place, item in enumerate(model)
        )
    return dtype_of(model)(value)


@function
def _operand(value: Any, op: Any) -> Any:
    """The value in the type in which it is combined. A sum of bools counts them, as NumPy's does."""
    if isinstance(value, tuple):
        return tuple(_operand(item, op) for item in value)
    counts = dtype_of(value).kind == "b" and _name_of(op) == "add"
    return i64(value) if counts else dtype_of(value)(value)


@function
def _highest(lanes: Any) -> Any:
    return 63 - leading_zeros(lanes)


@function
def _scan(value: Any, op: Any, members: Any) -> Any:
    """The inclusive scan over `members`, all of which are live."""
    lane = lane_id()
    if members == whole_warp():
        for power in range(trailing_zeros(num_lanes())):
            earlier = shuffle_up(value, 1 << power)
            if lane >= 1 << power:
                value = _combine(op, earlier, value)
        return value
    # Pointer jumping: `link` is the last member that `value` does not yet cover, or -1.
    link = i32(_highest(members & lanes_below()))
    for _ in range(_highest(2 * popcount(members) - 1)):
        earlier, next_link = read_lane((value, link), link if link >= 0 else lane, members)
        if link >= 0:
            value = _combine(op, earlier, value)
            link = next_link
    return value


@function
def _shift(inclusive: Any, members: Any, first: Any) -> Any:
    """An inclusive scan as an exclusive one, in which the lowest member gets `first`."""
    below = members & lanes_below()
    earlier = read_lane(inclusive, _highest(below) if below else lane_id(), members)
    return earlier if below else first


@function
def lane_sum(value: Any, mask: Any = None, op: Any = "add") -> Any:
    """The values of the lanes of `mask`, combined by `op`. Every one of them gets the same result."""
    own = _operand(value, op)
    if not isinstance(own, tuple) and has(f"reduce.{_name_of(op)}.{own.dtype}"):
        return instruction(Op.LANE_REDUCE, own.dtype, lane_bits(mask), own, attribute=Reduction(_name_of(op)))
    members = ballot(True, mask)
    if members != whole_warp():
        return read_lane(_scan(own, op, members), _highest(members), members)
    for power in range(trailing_zeros(num_lanes())):
        other = shuffle_xor(own, 1 << power)
        # Both partners put the lower lane first, so that they agree to the last bit.
        upper = _name_of(op) != "add" and lane_id() & 1 << power != 0
        own = _combine(op, other if upper else own, own if upper else other)
    return own


@function
def lane_scan(
    value: Any, mask: Any = None, op: Any = "add", exclusive: bool = False, initial: Any = None
) -> Any:
    """The values of the lanes of `mask` up to this one, combined by `op`, after `initial` if it is given.

    With `exclusive=True` the caller's own is left out, and the first lane gets `initial`, or 0.
    """
    members = ballot(True, mask)
    inclusive = _after(initial, op, _scan(_operand(value, op), op, members))
    return (
        _shift(inclusive, members, _like(inclusive, 0 if initial is None else initial))
        if exclusive
        else inclusive
    )


@function
def _after(initial: Any, op: Any, value: Any) -> Any:
    return value if initial is None else _combine(op, _like(value, initial), value)


@function
def _share_totals(total: Any, is_writer: Any) -> tuple[Any, Any]:
    """Each warp's total in shared memory, and the mask of the warps that wrote one.

    Any thread may have exited, so none can be relied on to clear that mask. Instead each warp flips its own
    bit between the two barriers, and the change says who is there. The first barrier also keeps a later
    call's writes from overtaking this one's reads.
    """
    items = total if isinstance(total, tuple) else (total,)
    warp_totals = tuple(shared_array(MOST_THREADS // num_lanes(), item.dtype) for item in items)
    warps_present = arbitrary_shared_array(1, u32)
    before = warps_present[0]
    sync_threads()
    if is_writer:
        for place in static_range(len(items)):
            warp_totals[place][warp_id()] = items[place]
        atomic_xor(warps_present, 0, u32(1) << warp_id(), "relaxed", "block")
    sync_threads()
    return warp_totals if isinstance(total, tuple) else warp_totals[0], warps_present[0] ^ before


@function
def _total_of(warp_totals: Any, warp: Any) -> Any:
    return (
        tuple(column[warp] for column in warp_totals) if isinstance(warp_totals, tuple) else warp_totals[warp]
    )


@function
def _fold(warp_totals: Any, warps: Any, op: Any) -> Any:
    """The totals of a non-empty mask of warps, combined."""
    first = trailing_zeros(warps)
    result = _total_of(warp_totals, first)
    for warp in range(first + 1, 32 - leading_zeros(warps)):
        # Absent warps are read too, so that the loads can overlap.
        total = _total_of(warp_totals, warp)
        if warps >> warp & 1:
            result = _combine(op, result, total)
    return result


@function
def block_sum(value: Any, op: Any = "add") -> Any:
    """The values of the block's threads, combined by `op`. Every thread gets the result.

    Like `sync_threads`, which it includes, it must be reached by every thread that has not exited.
    """
    is_first = ballot(True) & lanes_below() == 0
    warp_totals, warps = _share_totals(lane_sum(value, op=op), is_first)
    return _fold(warp_totals, warps, op)


@function
def block_scan(value: Any, op: Any = "add", exclusive: bool = False, initial: Any = None) -> Any:
    """The values of the block's threads up to this one, combined by `op`. See `lane_scan` and `block_sum`."""
    members = ballot(True)
    inclusive = _scan(_operand(value, op), op, members)
    warp_totals, warps = _share_totals(inclusive, lane_id() == _highest(members))
    first = _like(inclusive, 0 if initial is None else initial)
    if earlier_warps := warps & (u32(1) << warp_id()) - 1:
        first = _after(initial, op, _fold(warp_totals, earlier_warps, op))
        inclusive = _combine(op, first, inclusive)
    else:
        inclusive = _after(initial, op, inclusive)
    return _shift(inclusive, members, first) if exclusive else inclusive
