"""Say which address ranges exist, and what they are called."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusync.checker.engine.state.cells import Cell
from gpusync.checker.engine.state.codes import Grain
from gpusync.ir.program import Variable
from gpusync.ir.types import Space

Bytes = NDArray[np.uint8]
CELL = Cell.layout().size
"""The bytes of shadow memory for each word."""


class Label(NamedTuple):
    """An array that lies in an allocation."""

    name: str
    offset: int
    """The offset of the array's element 0, in bytes."""
    element_size: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] = ()
    """The strides are in bytes. They are empty for C order with no gaps."""
    task: int | None = None
    """The index of the launch that uses this name, where several launches have their own names."""


@dataclass(frozen=True, eq=False)
class Allocation:
    """A range of global memory. Only a live run writes `contents`, so it may be a program's own memory."""

    address: int
    """Where the kernel sees it, which need not be where `contents` is."""
    contents: Bytes = field(repr=False)
    labels: tuple[Label, ...]
    """There is at least one label. Arguments that overlap share an allocation."""
    may_be_written: bool | None = None
    """This is a hint that only saves time, and is None if it is not known."""
    gpu: int | None = None
    """The GPU that holds the memory, or None if every device can reach it."""
    granted: frozenset[int] | None = None
    """For memory from a pool, which peer access does not cover, the GPUs whose kernels may access it."""
    is_mapped: bool = False
    """Whether a live program's host threads can access the memory."""
    defined: Bytes | None = field(default=None, repr=False)
    """A bit for each bit of `contents` that has been written, or None if they all count as set."""
    grain: Grain = Grain.FINE


@dataclass(frozen=True)
class Place:
    """A byte of memory, as the user would name it."""

    name: str
    space: Space
    index: tuple[int, ...]
    """The index of the byte's element in that array. For a bad access it may be out of range."""
    shape: tuple[int, ...]
    offset: int
    """The byte's distance from the array's element 0."""
    address: int
    """The address to watch in a replay. For shared memory it is not the kernel's: it also names the cluster.
    """

    def shares_array(self, other: Place) -> bool:
        """A shared array has a copy in each block, and a wrapper may give many allocations one name."""
        starts_alike = self.address - self.offset == other.address - other.offset
        return self.name == other.name and (starts_alike or self.space is not Space.GLOBAL)

    def __str__(self) -> str:
        return f"{self.name}[{', '.join(map(str, self.index))}]" if self.index else self.name


def place_in(labels: Sequence[Label], space: Space, offset: int, address: int) -> Place:
    """Name the byte at `offset` after the first array that holds it, or else the nearest."""
    indices = {label: _index(label, offset - label.offset) for label in labels}

    def misfit(label: Label) -> tuple[bool, int]:
        index, left_over = indices[label]
        inside = all(0 <= i < length for i, length in zip(index, label.shape, strict=True))
        holds = inside and 0 <= left_over < label.element_size
        return not holds, 0 if holds else abs(offset - label.offset)

    label = min(labels, key=misfit)
    return Place(label.name, space, indices[label][0], label.shape, offset - label.offset, address)


def _index(label: Label, offset: int) -> tuple[tuple[int, ...], int]:
    """The element at or before `offset`, and the bytes left over."""
    shape = label.shape
    strides = label.strides or [
        label.element_size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))
    ]
    offset -= sum((length - 1) * min(stride, 0) for length, stride in zip(shape, strides, strict=True))
    index = [0] * len(shape)
    # The stride of an axis of length 1 is arbitrary, so that axis is used only if there is no other.
    axes = [axis for axis, length in enumerate(shape) if length > 1] or list(range(len(shape)))[-1:]
    for axis in sorted(axes, key=lambda axis: -abs(strides[axis])):
        if strides[axis]:
            steps, offset = divmod(offset, abs(strides[axis]))
            index[axis] = steps if strides[axis] > 0 else shape[axis] - 1 - steps
    return tuple(index), offset


def label_of(variable: Variable, size: int) -> Label:
    count = size // variable.element_size
    shape = variable.shape or (() if variable.size == variable.element_size else (count,))
    return Label(variable.name, 0, variable.element_size, shape)
