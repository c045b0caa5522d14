"""Name the threads of a world, and say how far apart two of them are."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpusync.checker.engine.state.codes import DIGIT_BITS, LANE_BITS
from gpusync.ir.program import align
from gpusync.ir.types import Scope
from gpusync.runtime.device import Geometry, Sizes


class ThreadId(NamedTuple):
    block: int
    """Blocks and threads are counted with x varying fastest."""
    thread: int
    warp: int
    lane: int
    cluster: int
    task: int = 0
    """The index of the thread's launch, copy or host script."""
    device: int = 0

    def distance(self, other: ThreadId) -> Scope:
        """The narrowest scope that holds both threads."""
        if self.task != other.task:
            return Scope.DEVICE if self.device == other.device else Scope.SYSTEM
        if self.block != other.block:
            return Scope.CLUSTER if self.cluster == other.cluster else Scope.DEVICE
        if self.warp != other.warp:
            return Scope.BLOCK
        return Scope.THREAD if self.lane == other.lane else Scope.WARP

    def group(self, scope: Scope) -> tuple[int, ...]:
        """A key that is equal for exactly the threads that are within `scope` of this one."""
        return (self.device, self.task, self.cluster, self.block, self.warp, self.lane)[
            : _GROUP_FIELDS[scope]
        ]


_GROUP_FIELDS = {
    Scope.SYSTEM: 0,
    Scope.DEVICE: 1,
    Scope.CLUSTER: 3,
    Scope.BLOCK: 4,
    Scope.WARP: 5,
    Scope.THREAD: 6,
}


def coordinates(index: int, sizes: Sizes) -> Sizes:
    """The x, y and z of a block in a grid, or of a thread in a block."""
    return index % sizes[0], index // sizes[0] % sizes[1], index // (sizes[0] * sizes[1])


class Numbering:
    """The engine's numbers for one grid's threads: `first`, plus the bits of cluster, rank, warp and lane.

    Two threads share a group of some scope if their numbers agree above that scope's shift. The grid takes up
    to eight aligned ranges of numbers, each of which is one node of a clock's trie.
    """

    def __init__(self, geometry: Geometry, lanes: int, first_unused: int) -> None:
        self.geometry, self.lanes = geometry, lanes
        self.warps = -(-geometry.threads // lanes)
        """The warps in one block."""
        self.cluster_blocks = math.prod(geometry.cluster)
        self.clusters = geometry.blocks // self.cluster_blocks
        block = LANE_BITS + whole_digits(bits_for(self.warps))
        cluster = block + bits_for(self.cluster_blocks)
        self.shifts = 0, LANE_BITS, block, cluster
        """The shift for each `Scope`. Those of a warp and a block fall between the digits of a trie."""
        used = self.clusters << cluster
        self.range_shift = max(whole_digits(cluster), whole_digits(bits_for(used)) - DIGIT_BITS)
        self.first = align(first_unused, 1 << self.range_shift)
        self.end = self.first + align(used, 1 << self.range_shift)

    def thread(self, number: int, task: int, device: int) -> ThreadId:
        grid, sizes = self.geometry.grid, self.geometry.cluster
        _, _, block_shift, cluster_shift = self.shifts
        cluster, inside = divmod(number - self.first, 1 << cluster_shift)
        rank, inside = divmod(inside, 1 << block_shift)
        warp, lane = divmod(inside, 1 << LANE_BITS)
        corner = coordinates(cluster, (grid[0] // sizes[0], grid[1] // sizes[1], grid[2] // sizes[2]))
        x, y, z = (c * size + r for c, size, r in zip(corner, sizes, coordinates(rank, sizes), strict=True))
        block = x + grid[0] * (y + grid[1] * z)
        return ThreadId(block, warp * self.lanes + lane, warp, lane, cluster, task, device)


def bits_for(count: int) -> int:
    return (count - 1).bit_length()


def whole_digits(bits: int) -> int:
    return align(bits, DIGIT_BITS)
