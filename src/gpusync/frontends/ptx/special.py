"""The special registers (PTX ISA 10)."""

from __future__ import annotations

from collections.abc import Callable

from gpusync.frontends.addresses import place_address
from gpusync.frontends.ptx.frame import Frame
from gpusync.frontends.threads import (
    Axes,
    block,
    blocks,
    cluster_size,
    lane,
    linear,
    thread,
    thread_rank,
    threads,
    volume,
)
from gpusync.ir.attributes import Axis
from gpusync.ir.numbers import Code, Num, Place
from gpusync.ir.ops import Op
from gpusync.ir.types import uint32, uint64

MULTIPROCESSORS, WARPS_PER_MULTIPROCESSOR = 132, 64
"""These are an H100's counts."""


def _block_in_cluster(code: Code, axis: Axis) -> Num:
    return block(code, axis) % cluster_size(code, axis)


def cluster_blocks(code: Code) -> Num:
    return volume(code, cluster_size)


def cluster_rank(code: Code) -> Num:
    return linear(code, _block_in_cluster, cluster_size)


def warp(code: Code) -> Num:
    return thread_rank(code) >> 5


def _lane_bit(code: Code, bit: int = 1) -> Num:
    return code.constant(uint32, bit) << lane(code)


def _grid_workspace(frame: Frame) -> Num:
    """Where cooperative groups keep the grid's barrier. It is null unless the launch is cooperative."""
    code, workspace = frame.code, frame.symbols.grid_workspace
    return code.address(code.address_of(workspace)) if frame.linker.cooperative else code.constant(uint64, 0)


def _reserved_shared(frame: Frame) -> Num:
    return place_address(frame.code, Place(frame.symbols.reserved_shared, None)).to(uint32)


_VECTORS: dict[str, Axes] = {
    "%tid": thread,
    "%ntid": threads,
    "%ctaid": block,
    "%nctaid": blocks,
    "%clusterid": lambda code, axis: block(code, axis) / cluster_size(code, axis),
    "%nclusterid": lambda code, axis: blocks(code, axis) / cluster_size(code, axis),
    "%cluster_ctaid": _block_in_cluster,
    "%cluster_nctaid": cluster_size,
}
_SCALARS: dict[str, Callable[[Code], Num]] = {
    "%laneid": lane,
    "%lanemask_eq": _lane_bit,
    "%lanemask_lt": lambda code: _lane_bit(code) - 1,
    "%lanemask_le": lambda code: _lane_bit(code, 2) - 1,
    "%lanemask_ge": lambda code: _lane_bit(code, -1),
    "%lanemask_gt": lambda code: _lane_bit(code, -2),
    "%warpid": warp,
    "%nwarpid": lambda code: code.constant(uint32, WARPS_PER_MULTIPROCESSOR),
    "%smid": lambda code: linear(code, block, blocks) % MULTIPROCESSORS,
    "%nsmid": lambda code: code.constant(uint32, MULTIPROCESSORS),
    "%cluster_ctarank": cluster_rank,
    "%cluster_nctarank": cluster_blocks,
    "%is_explicit_cluster": lambda code: cluster_blocks(code) > 1,
    "%dynamic_smem_size": lambda code: code.compute(Op.DYNAMIC_SHARED_BYTES, uint32),
    "%clock": lambda code: code.compute(Op.CLOCK, uint64).to(uint32),
    "%clock_hi": lambda code: code.compute(Op.CLOCK, uint64).split(uint32)[1],
    "%clock64": lambda code: code.compute(Op.CLOCK, uint64),
    "%globaltimer": lambda code: code.compute(Op.TIMER, uint64),
    "%globaltimer_lo": lambda code: code.compute(Op.TIMER, uint64).to(uint32),
    "%globaltimer_hi": lambda code: code.compute(Op.TIMER, uint64).split(uint32)[1],
}
_FROM_THE_DRIVER: dict[str, Callable[[Frame], Num]] = {
    "%envreg1": lambda frame: _grid_workspace(frame).split(uint32)[1],
    "%envreg2": lambda frame: _grid_workspace(frame).to(uint32),
    "%reserved_smem_offset_1": _reserved_shared,
}


def special_register(frame: Frame, name: str) -> Num | None:
    name, _, axis = name.partition(".")
    if name in _VECTORS and axis in ("x", "y", "z"):
        return _VECTORS[name](frame.code, Axis[axis.upper()])
    if name in _SCALARS and not axis:
        return _SCALARS[name](frame.code)
    return _FROM_THE_DRIVER[name](frame) if name in _FROM_THE_DRIVER and not axis else None
