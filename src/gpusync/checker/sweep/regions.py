"""Describe a launch's memory to the sweep's interpreter, and say what the launch has done to it.

An allocation is *opened* before its first write. It then has a copy that the launch works on, and cells.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gpusync.checker.engine.state.codes import PARAMETERS_AT, Area
from gpusync.checker.engine.state.sizes import CACHE_LINE, WORD
from gpusync.checker.run.passes.driver import owners
from gpusync.checker.run.passes.workspace import copy_bytes
from gpusync.checker.run.subject import Subject
from gpusync.checker.run.world.memory import Bytes
from gpusync.checker.sweep.code import SweptKernel
from gpusync.checker.sweep.interpreter import cells, state
from gpusync.checker.sweep.interpreter.state import GLOBAL, LOCAL, SHARED
from gpusync.checker.sweep.rows import Memory
from gpusync.ir.program import align
from gpusync.runtime import bulk
from gpusync.runtime.pages import require_room_to_fill, zeros
from gpusync.runtime.room import require_room

_CELL = 8
_REGION = state.Region.ctype()


class _Opened(NamedTuple):
    region: Any
    contents: Bytes
    defined: Bytes | None
    shadow: Bytes


class Regions:
    def __init__(self, subject: Subject, kernel: SweptKernel, memory: Memory, grid: Any) -> None:
        """Reserve room for shared and local memory in each worker, and give `grid` its table of regions."""
        self._allocations, self._lock = subject.allocations, threading.Lock()
        self._opened: dict[int, _Opened] = {}
        bits = kernel.exact_granule_bits if subject.keeps_footprints else kernel.granule_bits[GLOBAL]
        found: list[tuple[Any, int | None]] = [
            (each, None) for each in _private(subject, kernel, memory, grid)
        ]
        for index, allocation in enumerate(subject.allocations):
            if owners(allocation) & subject.layout.placed[0].code.template.reaches:
                region = _REGION(start=allocation.address, size=len(allocation.contents), granule_bits=bits)
                _point_at(region, allocation.contents, allocation.defined)
                found.append((region, index))
        found.sort(key=lambda pair: (pair[0].start, pair[0].size))
        self._table = (_REGION * len(found))(*(region for region, _ in found))
        self._indices = [index for _, index in found]
        self._regions = {
            i: region for region, i in zip(self._table, self._indices, strict=True) if i is not None
        }
        grid.regions, grid.region_count = ctypes.addressof(self._table), len(found)

    def index_of(self, region: int) -> int:
        """The index of the allocation whose region is at this address."""
        index = self._indices[(region - ctypes.addressof(self._table)) // ctypes.sizeof(_REGION)]
        assert index is not None
        return index

    def record_reads(self, indices: Iterable[int]) -> None:
        for index in self._regions.keys() & indices:
            self._regions[index].records_reads = True

    def open(self, indices: list[int]) -> None:
        """Any worker may call this while the others run."""
        with self._lock:
            new = {i: self._regions[i] for i in indices if i in self._regions and i not in self._opened}
            if size := sum(copy_bytes(self._allocations[i]) + _shadow_bytes(new[i]) for i in new):
                require_room(addresses=size)
                require_room_to_fill(*(each.shadow for each in self._opened.values()), more=size)
            for index, region in new.items():
                self._opened[index] = self._copy(index, region)
                region.copy[0] = ctypes.addressof(self._opened[index].region)

    def _copy(self, index: int, original: Any) -> _Opened:
        allocation, region = self._allocations[index], _REGION.from_buffer_copy(original)
        contents = bulk.joined(allocation.contents)
        defined = None if allocation.defined is None else bulk.joined(allocation.defined)
        shadow = zeros(_shadow_bytes(region))
        if region.granule_bits > 1:  # Otherwise a few writes could take many times the copy's memory.
            bulk.expect_filling(shadow)
        _point_at(region, contents, defined)
        region.cells = shadow.ctypes.data - (region.start >> region.granule_bits) * _CELL
        return _Opened(region, contents, defined, shadow)

    def opened_too_late(self) -> set[int]:
        """The allocations that are written although some of their reads have gone unrecorded."""
        with self._lock:
            return {index for index in self._opened if self._regions[index].was_read_unrecorded}

    def output(self, index: int) -> tuple[Bytes, Bytes | None]:
        """An allocation's contents and their definedness. They are the originals if nothing wrote to them."""
        opened = self._opened.get(index)
        source = opened if opened and opened.region.was_written else self._allocations[index]
        return source.contents, source.defined

    def footprints(self) -> dict[int, tuple[Bytes, Bytes]]:
        """As `Execution.footprints`."""
        found = {}
        for index, (region, _, _, shadow) in sorted(self._opened.items()):
            kinds = shadow.view(np.uint16)[:: _CELL // 2] >> cells.KINDS_AT & cells.KINDS
            reads, writes = (
                _words(region, kinds == kind & cells.KINDS) for kind in (cells.READ, cells.WRITE)
            )
            found[index] = reads, writes
        return found


def _private(subject: Subject, kernel: SweptKernel, memory: Memory, grid: Any) -> list[Any]:
    """The regions of the parameters, and of shared and local memory, which lie in each worker."""
    (task,) = subject.kernels
    regions = [
        _REGION(start=each.start, size=each.size, space=SHARED, granule_bits=kernel.granule_bits[SHARED])
        for each in subject.layout.placed[0].code.ranges
        if each.area is Area.SHARED
    ]
    for variable, address in kernel.local_addresses.items():
        size = variable.size or 0
        regions.append(_REGION(start=address, size=size, space=LOCAL, stride=align(size, 16)))
    first = memory.reserve(0)
    for region in regions:
        region.data = memory.reserve(max(region.size, region.stride * memory.threads)) - region.start
    grid.unset_bytes = align(memory.end, CACHE_LINE) - first
    grid.unset_from = memory.reserve(grid.unset_bytes)
    for region in regions:
        region.to_defined = grid.unset_bytes
        if region.space == SHARED:
            region.cells = (
                memory.reserve(_shadow_bytes(region)) - (region.start >> region.granule_bits) * _CELL
            )
    parameters = _REGION(start=PARAMETERS_AT, size=len(task.parameters), space=LOCAL, is_read_only=True)
    parameters.data = kernel.parameters - PARAMETERS_AT
    return [parameters, *regions]


def _point_at(region: Any, contents: Bytes, defined: Bytes | None) -> None:
    region.space, region.data = GLOBAL, contents.ctypes.data - region.start
    region.to_defined = 0 if defined is None else defined.ctypes.data - contents.ctypes.data


def _shadow_bytes(region: Any) -> int:
    return int(((region.size >> region.granule_bits) + 2) * _CELL)


def _words(region: Any, granules: Any) -> Bytes:
    """For each word of a region, a bit for each of its bytes that lies in one of these granules."""
    granule = 1 << region.granule_bits
    unit = min(granule, WORD)
    first = region.start % granule // WORD * WORD // unit
    units = np.repeat(granules, granule // unit)[first:].view(np.uint8)
    words = np.zeros(-(-region.size // WORD), np.uint8)
    for byte in range(0, WORD, unit):
        part = units[byte // unit :: WORD // unit][: len(words)]
        words[: len(part)] |= part * np.uint8((1 << unit) - 1 << byte)
    return words
