"""The sweep's shadow memory: one 64-bit cell for each granule, which says only whether accesses conflict.

A granule is as many bytes as the kernel's smallest write to that space, from 1 to 16.

A cell has the block, tick and thread of its last access, and then a state at each of three levels: among the
grid's blocks, among that block's warps since its last barrier, and among that warp's lanes since their last
sync. A state has a bit each for reading and for updating, of which a write sets both, and a bit for whether
several members of its level have been there. So a state with all three bits is a conflict.
"""

from __future__ import annotations

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import I64, U64

_IN_WARP, _IN_BLOCK, _IN_GRID = 1, 1 << 3, 1 << 6
_LEVELS = _IN_WARP | _IN_BLOCK | _IN_GRID
_SEVERAL, _STATE = 4, 7
READ, UPDATE = _LEVELS, 2 * _LEVELS
WRITE = READ | UPDATE
DEFERRED_UPDATE = UPDATE | _SEVERAL * _IN_GRID
"""The update takes effect later, so it conflicts with the plain accesses of its own block too."""
CHANGED = 2 * _IN_GRID
"""This bit of a cell says that the launch has written or updated its granule."""

KINDS_AT, KINDS = 6, 3
"""Where a cell has all the kinds of access that the launch has made there."""

THREAD_AT, TICK_AT, BLOCK_AT = 9, 19, 40
MOST_TICKS, MOST_BLOCKS = (1 << BLOCK_AT - TICK_AT) - 1, (1 << 64 - BLOCK_AT) - 2
TICK = 1 << TICK_AT


@function
def first_tick(block: I64) -> U64:
    """A block's first tick, shifted as in a cell, so that it is above all the ticks of earlier blocks."""
    return u64(block + 1) << BLOCK_AT


@function
def has_ticks_left(tick: U64) -> bool:
    return tick >> TICK_AT & MOST_TICKS != MOST_TICKS


@function
def after(old: U64, access: U64, floor: U64, warp_floor: U64, lane_bits: I64, is_global: bool) -> U64:
    """The cell after an access, which is given as the cell that it would leave if it were the first.

    `floor` is the tick of the block's last barrier, and `warp_floor` that of the warp's last sync. The cases
    are that the last access was another block's, before that barrier, another warp's, before that sync, or
    none of these. Each keeps the old states only for the levels at which the two accesses are unordered.
    """
    differing = old ^ access
    if is_global and differing >> BLOCK_AT:
        return access | (old & _STATE * _IN_GRID | _SEVERAL * _IN_GRID if old else u64(0))
    if old < floor:
        return access | old & _STATE * _IN_GRID
    threads = differing % TICK >> THREAD_AT
    if threads >> lane_bits:
        return access | old & _STATE * (_IN_GRID | _IN_BLOCK) | _SEVERAL * _IN_BLOCK
    if old < warp_floor:
        return access | old & _STATE * (_IN_GRID | _IN_BLOCK)
    return access | old & _STATE * _LEVELS | (_SEVERAL * _IN_WARP if threads else 0)


@function
def conflicts(cell: U64) -> U64:
    """Give a number that is not zero if the cell shows a conflict."""
    return cell & cell >> 1 & cell >> 2 & _LEVELS


@function
def is_common(old: U64, access: U64) -> bool:
    """Whether several blocks have made accesses of this kind and no other, so that one more adds nothing."""
    return old & _STATE * _IN_GRID == (access | _SEVERAL * _IN_GRID) & _STATE * _IN_GRID
