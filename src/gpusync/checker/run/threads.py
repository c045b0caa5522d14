"""Name a launch's threads, and say how far apart two are."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpusync.checker.engine.codes import DIGIT_BITS, LANE_BITS, NOBODY
from gpusync.ir.types import Scope
from gpusync.runtime.device import Geometry, Sizes


class ThreadId(NamedTuple):
    block: int
    """Counted with x fastest, as is `thread`."""
    thread: int
    warp: int
    lane: int
    cluster: int

    def distance(self, other: ThreadId) -> Scope:
        """The narrowest scope that holds both."""
        if self.block != other.block:
            return Scope.CLUSTER if self.cluster == other.cluster else Scope.DEVICE
        if self.warp != other.warp:
            return Scope.BLOCK
        return Scope.THREAD if self.lane == other.lane else Scope.WARP


def coordinates(index: int, sizes: Sizes) -> Sizes:
    """The x, y and z of a block in a grid, or of a thread in a block."""
    return index % sizes[0], index // sizes[0] % sizes[1], index // (sizes[0] * sizes[1])


@dataclass(frozen=True)
class Numbering:
    """The engine's numbers for threads: the bits of cluster, rank in the cluster, warp and lane.

    Two threads share a group of some scope if their numbers agree above that scope's shift.
    """

    geometry: Geometry
    lanes: int

    @cached_property
    def warps(self) -> int:
        """In one block."""
        return -(-self.geometry.threads // self.lanes)

    @cached_property
    def cluster_blocks(self) -> int:
        return math.prod(self.geometry.cluster)

    @cached_property
    def shifts(self) -> tuple[int, ...]:
        """By `Scope`. Those of a warp, a block and the device fall between the digits of a clock's trie."""
        block = LANE_BITS + _whole_digits(_bits_for(self.warps))
        cluster = block + _bits_for(self.cluster_blocks)
        device = _whole_digits(cluster + _bits_for(self.geometry.blocks // self.cluster_blocks))
        return 0, LANE_BITS, block, cluster, device, device

    @property
    def fits(self) -> bool:
        """Whether every thread has a 32-bit number, with one to spare."""
        return self.geometry.blocks // self.cluster_blocks << self.shifts[Scope.CLUSTER] < NOBODY

    def number(self, thread: ThreadId) -> int:
        sizes = self.geometry.cluster
        x, y, z = (
            c % size for c, size in zip(coordinates(thread.block, self.geometry.grid), sizes, strict=True)
        )
        rank = x + sizes[0] * (y + sizes[1] * z)
        block = thread.cluster << self.shifts[Scope.CLUSTER] | rank << self.shifts[Scope.BLOCK]
        return block | thread.warp << LANE_BITS | thread.lane

    def thread(self, number: int) -> ThreadId:
        grid, sizes = self.geometry.grid, self.geometry.cluster
        _, _, block_shift, cluster_shift, _, _ = self.shifts
        cluster, inside = divmod(number, 1 << cluster_shift)
        rank, inside = divmod(inside, 1 << block_shift)
        warp, lane = divmod(inside, 1 << LANE_BITS)
        corner = coordinates(cluster, (grid[0] // sizes[0], grid[1] // sizes[1], grid[2] // sizes[2]))
        x, y, z = (c * size + r for c, size, r in zip(corner, sizes, coordinates(rank, sizes), strict=True))
        return ThreadId(x + grid[0] * (y + grid[1] * z), warp * self.lanes + lane, warp, lane, cluster)


def _bits_for(count: int) -> int:
    return (count - 1).bit_length()


def _whole_digits(bits: int) -> int:
    return -(-bits // DIGIT_BITS) * DIGIT_BITS
