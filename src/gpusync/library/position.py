"""A thread's position in its block and grid, as computed from the primitive ids."""

from __future__ import annotations

from typing import Any

from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import i64, u32, u64
from gpusync.frontends.python.primitives import (
    block_id,
    lane_id,
    num_blocks,
    num_lanes,
    num_threads,
    thread_id,
)

MOST_THREADS = 1024
"""The most threads that a block has on any target."""


@function
def global_id(axis: int = 0) -> Any:
    """This thread's place in the whole grid."""
    return block_id(axis) * num_threads(axis) + thread_id(axis)


@function
def flat_thread_id() -> int:
    """This thread's place in its block, with axis 0 counting fastest: the order in which warps are formed."""
    row = u32(thread_id(2)) * u32(num_threads(1)) + u32(thread_id(1))
    return i64(row * u32(num_threads(0)) + u32(thread_id(0)))


@function
def flat_num_threads() -> int:
    return i64(u32(num_threads(0)) * u32(num_threads(1)) * u32(num_threads(2)))


@function
def flat_block_id() -> int:
    """This block's place in the grid, with axis 0 counting fastest."""
    return i64((block_id(2) * num_blocks(1) + block_id(1)) * num_blocks(0) + block_id(0))


@function
def flat_num_blocks() -> int:
    return i64(num_blocks(0) * num_blocks(1) * num_blocks(2))


@function
def warp_id() -> Any:
    """This warp's place in its block."""
    return flat_thread_id() // num_lanes()


@function
def lanes_below() -> Any:
    """The mask of the lanes before this one."""
    return (u64(1) << lane_id()) - 1


@function
def whole_warp() -> Any:
    """The mask of all the lanes that a warp can have."""
    return (u64(1) << num_lanes()) - 1
