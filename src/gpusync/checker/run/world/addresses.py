"""Lay out the ranges of addresses that a thread may touch, and name the addresses in them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from gpusync.checker.engine.state.codes import (
    CLUSTER_SHIFT,
    LOCALS_AT,
    PARAMETERS_AT,
    SHARED_AT,
    SHARED_STRIDE,
    SHARED_TAG,
    Area,
)
from gpusync.checker.run.instrumenting.kernels import CheckedKernel
from gpusync.checker.run.world.memory import Allocation, Label, Place, label_of, place_in
from gpusync.ir.program import align
from gpusync.ir.types import Space
from gpusync.runtime.device import Geometry

NEAR = 1 << 35
"""An address that is further than this from every range gets no name."""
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
    offset: int = 0
    """For shared memory, where the range is kept in its cluster's storage."""
    rank: int = 0
    counts_as_set: bool = False

    @classmethod
    def of(cls, allocation: Allocation, task: int | None = None) -> Range:
        """The allocation under the names that a task has for it, if the task has any."""
        labels = tuple(label for label in allocation.labels if label.task == task) or allocation.labels
        return cls(allocation.address, len(allocation.contents), Area.GLOBAL, labels)

    def distance(self, address: int) -> int:
        return max(self.start - address, address - (self.start + self.size - 1), 0)


def private_ranges(
    kernel: CheckedKernel, geometry: Geometry, parameter_bytes: int
) -> tuple[list[Range], int]:
    """Give the ranges of a grid's parameters, local memory and shared memory, in order of address.

    Also give the bytes of shared memory that one cluster takes.
    """
    ranges = [
        Range(start, size, area, (Label(name, 0, 1, (size,)),))
        for start, size, area, name in [
            (PARAMETERS_AT, parameter_bytes, Area.PARAMETERS, "parameters"),
            (LOCALS_AT, kernel.stack_bytes, Area.LOCAL, "local memory"),
        ]
    ]
    shared: dict[int, tuple[int, list[Label]]] = {}
    for variable, offset in kernel.shared_offsets.items():
        size = geometry.shared_bytes if variable.size is None else variable.size
        shared.setdefault(offset, (size, []))[1].append(label_of(variable, size))
    set_offsets = {offset for variable, offset in kernel.shared_offsets.items() if variable.counts_as_set}
    shared_bytes = 0
    for rank in range(math.prod(geometry.cluster)):
        for offset, (size, labels) in shared.items():
            start = SHARED_AT + rank * SHARED_STRIDE + offset
            ranges.append(
                Range(start, size, Area.SHARED, tuple(labels), shared_bytes, rank, offset in set_offsets)
            )
            shared_bytes += align(size, 8)
    return sorted(ranges, key=lambda each: (each.start, each.size)), shared_bytes


def place_among(ranges: Iterable[Range], unique: int) -> Place | None:
    """Name an address after the nearest range. `unique` is in the form that logs and faults use."""
    is_shared = unique >> 62 == SHARED_TAG >> 62
    address = SHARED_AT + unique % (1 << CLUSTER_SHIFT) if is_shared else unique
    nearest = min(ranges, key=lambda each: (each.distance(address), each.start, each.size), default=None)
    if nearest is None or nearest.distance(address) > NEAR:
        return None
    return place_in(nearest.labels, SPACES[nearest.area], address - nearest.start, unique)
