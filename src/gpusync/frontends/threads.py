"""A thread's position in its launch, and the whole warp's shuffle, for the front ends of compiled code."""

from __future__ import annotations

from collections.abc import Callable

from gpusync.ir.attributes import Axis
from gpusync.ir.numbers import Code, Num
from gpusync.ir.ops import ALL_LANES, Op
from gpusync.ir.types import uint32, uint64

Axes = Callable[[Code, Axis], Num]
"""Emits a position or a size along an axis."""


def _axes(op: Op) -> Axes:
    return lambda code, axis: code.compute(op, uint32, attribute=axis)


thread, threads, block, blocks, cluster_size = map(
    _axes, (Op.THREAD_ID, Op.NUM_THREADS, Op.BLOCK_ID, Op.NUM_BLOCKS, Op.CLUSTER_SIZE)
)


def linear(code: Code, position: Axes, size: Axes) -> Num:
    """A position as one index, with x counting fastest."""
    return position(code, Axis.X) + size(code, Axis.X) * (
        position(code, Axis.Y) + size(code, Axis.Y) * position(code, Axis.Z)
    )


def volume(code: Code, size: Axes) -> Num:
    return size(code, Axis.X) * size(code, Axis.Y) * size(code, Axis.Z)


def thread_rank(code: Code) -> Num:
    return linear(code, thread, threads)


def lane(code: Code) -> Num:
    return code.compute(Op.LANE_ID, uint32)


def from_lane(value: Num, source: Num) -> Num:
    """The value of 32 or 64 bits that the lane `source` has. The whole warp must make this shuffle."""
    everyone, bits = value.code.constant(uint64, ALL_LANES), value.unsigned
    return value.code.compute(Op.SHUFFLE, bits.type, everyone, bits, source).view(value.type)
