"""Lay out every range of addresses that a kernel may touch, and name the addresses in them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpusync.checker.engine.codes import (
    CLUSTER_SHIFT,
    LOCALS_AT,
    PARAMETERS_AT,
    SHARED_AT,
    SHARED_STRIDE,
    SHARED_TAG,
    Area,
)
from gpusync.checker.run.kernels import CheckedKernel
from gpusync.checker.run.memory import Allocation, Label, Place, label_of, place_in
from gpusync.ir.program import align
from gpusync.ir.types import Space
from gpusync.runtime.device import Geometry

NEAR = 1 << 35
"""An address further than this from every range is named after none."""
SPACES = {
    Area.GLOBAL: Space.GLOBAL,
    Area.SHARED: Space.SHARED,
    Area.LOCAL: Space.LOCAL,
    Area.PARAMETERS: Space.LOCAL,
}


class Range(NamedTuple):
    start: int
    size: int
    area: Area
    labels: tuple[Label, ...]
    home: int = 0
    """The index of a global range's allocation, or the offset of a shared one in its cluster's storage."""
    rank: int = 0

    def distance(self, address: int) -> int:
        return max(self.start - address, address - (self.start + self.size - 1), 0)


class AddressSpace:
    def __init__(
        self, allocations: Sequence[Allocation], parameters: bytes, kernel: CheckedKernel, geometry: Geometry
    ) -> None:
        ranges = [
            Range(each.address, len(each.contents), Area.GLOBAL, each.labels, index)
            for index, each in enumerate(allocations)
        ]
        for start, size, area, name in [
            (PARAMETERS_AT, len(parameters), Area.PARAMETERS, "parameters"),
            (LOCALS_AT, kernel.stack_bytes, Area.LOCAL, "local memory"),
        ]:
            ranges.append(Range(start, size, area, (Label(name, 0, 1, (size,)),)))

        shared: dict[int, tuple[int, list[Label]]] = {}
        for variable, offset in kernel.shared_offsets.items():
            size = geometry.shared_bytes if variable.size is None else variable.size
            shared.setdefault(offset, (size, []))[1].append(label_of(variable, size))
        self.shared_bytes = 0
        """Of a cluster's storage, where the ranges lie side by side."""
        for rank in range(math.prod(geometry.cluster)):
            for offset, (size, labels) in shared.items():
                start = SHARED_AT + rank * SHARED_STRIDE + offset
                ranges.append(Range(start, size, Area.SHARED, tuple(labels), self.shared_bytes, rank))
                self.shared_bytes += align(size, 8)
        self.ranges = sorted(ranges, key=lambda each: (each.start, each.size))

        self.written = {index for index, each in enumerate(allocations) if each.may_be_written}
        """Allocations whose reads are worth recording. Runs add to it, to spare later ones a restart."""

    def nearest(self, address: int) -> Range | None:
        nearest = min(self.ranges, key=lambda each: each.distance(address))
        return nearest if nearest.distance(address) <= NEAR else None

    def place(self, unique: int) -> Place | None:
        """For an address as logs and faults give it."""
        is_shared = unique >> 62 == SHARED_TAG >> 62
        address = SHARED_AT + unique % (1 << CLUSTER_SHIFT) if is_shared else unique
        found = self.nearest(address)
        return found and place_in(found.labels, SPACES[found.area], address - found.start, unique)
