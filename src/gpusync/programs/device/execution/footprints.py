"""The bytes that some work read and wrote, kept for as long as later work could race with it.

A library's operator, such as torch's, is computed in the program, and needs the results of its stream's
earlier kernels at once. So while each piece of work follows the one before, it *runs ahead*: it runs by
itself before the host has waited, and only its *footprint* is kept. If work is then issued that does not
follow that chain, the footprints become tasks, and the checker looks for races between them and the new work.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpusync.checker.engine.state.cells import ALL_BYTES
from gpusync.checker.engine.state.sizes import WORD
from gpusync.checker.run.results import Run
from gpusync.checker.run.world.memory import Allocation, Bytes
from gpusync.programs.device.execution.unchecked import rows_of
from gpusync.programs.device.memory import Memory
from gpusync.programs.device.work import Area, Box, Computed, Copy, Fill, Footprint


class Strided(NamedTuple):
    """An array's elements. The strides are in bytes, and none is negative."""

    address: int
    element_size: int
    shape: Sequence[int]
    strides: Sequence[int]

    def boxes(self) -> Iterator[Box]:
        axes = sorted(
            (stride, length)
            for length, stride in zip(self.shape, self.strides, strict=True)
            if stride and length > 1
        )
        width = self.element_size
        while axes and axes[0][0] <= width:
            stride, length = axes.pop(0)
            width += stride * (length - 1)
        joined: list[tuple[int, int]] = []
        for stride, length in axes:
            if joined and stride == math.prod(joined[-1]):
                joined[-1] = joined[-1][0], joined[-1][1] * length
            else:
                joined.append((stride, length))
        # The longest axis gives the rows, so that there are as few boxes as can be.
        *axes, (pitch, rows) = sorted(joined, key=lambda axis: axis[1]) or [(0, 1)]
        for offsets in itertools.product(*(range(0, stride * length, stride) for stride, length in axes)):
            yield Box(self.address + sum(offsets), (width, rows, 1), pitch)

    @property
    def span(self) -> int:
        reach = sum(stride * (length - 1) for length, stride in zip(self.shape, self.strides, strict=True))
        return reach + self.element_size

    @property
    def is_dense(self) -> bool:
        return self.span == self.element_size * math.prod(self.shape) and 0 not in self.strides


class Scattered(NamedTuple):
    """Any set of bytes. Each entry of `words` is a four-bit mask for one word, from `address` on."""

    address: int
    words: Bytes

    def boxes(self) -> Iterator[Box]:
        bits = np.unpackbits(self.words[:, None], axis=1, count=WORD, bitorder="little").ravel()
        starts, ends = np.flatnonzero(np.diff(bits, prepend=0, append=0)).reshape(-1, 2).T
        widths, pitches = ends - starts, np.diff(starts)
        if len(pitches) and not np.ptp(widths) and not np.ptp(pitches):
            yield Box(self.address + int(starts[0]), (int(widths[0]), len(starts), 1), int(pitches[0]))
            return
        for start, width in zip(starts.tolist(), widths.tolist(), strict=True):
            yield Box(self.address + start, (width, 1, 1))


def scattered(address: int, words: Bytes) -> list[Area]:
    """The area of these word masks, without the untouched words at each end. A whole range needs no masks."""
    if not (touched := np.flatnonzero(words)).size:
        return []
    first, words = address + WORD * int(touched[0]), words[touched[0] : touched[-1] + 1]
    if words.min() == ALL_BYTES:
        return [Strided(first, WORD * len(words), (), ())]
    return [Scattered(first, words.copy())]


def changed_words(before: Bytes, after: Bytes) -> Bytes:
    """The bytes that differ, as masks in the form of `Scattered.words`."""
    changed = np.pad(before != after, (0, -len(before) % WORD)).reshape(-1, WORD)
    return np.packbits(changed, axis=1, bitorder="little").ravel()


def of_run(name: str, allocations: Sequence[Allocation], run: Run, has_atomics: bool) -> Footprint:
    """The footprint of a run whose outputs are not yet written back.

    An atomic counts if it changed memory.
    """
    reads, writes = [], []
    for index, (read, written) in run.footprints.items():
        allocation = allocations[index]
        if has_atomics and run.outputs[index] is not allocation.contents:
            written = written | changed_words(allocation.contents, run.outputs[index])
        reads += scattered(allocation.address, read)
        writes += scattered(allocation.address, written)
    return Footprint(f"kernel `{name}`", reads, writes, has_atomics)


def of_transfer(action: Copy | Fill) -> Footprint:
    def area(box: Box) -> Strided:
        width, *shape = box.extent
        return Strided(box.address, width, shape, (box.pitch, box.slice_pitch))

    if isinstance(action, Fill):
        return Footprint("a memset", (), [area(action.target)])
    return Footprint(
        "a copy", [area(action.source)] if isinstance(action.source, Box) else [], [area(action.target)]
    )


def as_accesses(footprint: Footprint, memory: Memory) -> Computed:
    """Turn a footprint into accesses. A write stores its bytes' current values. Freed memory is left out."""

    def boxes(areas: Sequence[Area]) -> Iterator[Box]:
        live = (area for area in areas if memory.stored_at(area.address))
        return (box for area in live for box in area.boxes())

    writes = (Copy(box, rows_of(box, memory).flatten()) for box in boxes(footprint.writes))
    return Computed(tuple(boxes(footprint.reads)), tuple(writes), footprint.name, footprint.has_atomics)
