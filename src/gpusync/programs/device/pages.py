"""Map the pages of the device's allocations, here and in the program.

One mapping serves all allocations, since a process may have only so many mappings. Under `ulimit -v`, each
allocation has its own.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from gpusync.checker.run.world.memory import Bytes
from gpusync.ir.program import align
from gpusync.programs.errors import NotModelled
from gpusync.programs.process.arena import BASE, SPAN
from gpusync.programs.process.child import Process
from gpusync.runtime.pages import NO_RESERVE, PAGE, PRIVATE, READ_WRITE, libc, map_at
from gpusync.runtime.room import address_budget, address_limit, budget_after_collection, in_words

_SHARED = mmap.MAP_SHARED | NO_RESERVE
_FIXED, _FIXED_UNLESS_TAKEN = 0x10, 0x100000


class _Block(Protocol):
    address: int
    size: int

    @property
    def bytes(self) -> Bytes: ...

    @property
    def is_mapped(self) -> bool: ...


def _extent(block: _Block) -> tuple[int, int]:
    """The start and the size of a block's whole pages."""
    inset = block.address % PAGE
    return block.address - inset, align(max(inset + block.size, 1), PAGE)


class DevicePages:
    def __init__(self, process: Process, shared_file: int) -> None:
        self._process, self._file = process, shared_file
        os.ftruncate(shared_file, SPAN)
        self._is_whole = not address_limit() and map_at(BASE, SPAN)
        self._unmappings: dict[int, weakref.finalize[[int, int], ctypes.Array[ctypes.c_uint8]]] = {}
        """For each mapping of one block, what undoes it once no array refers to it."""
        self._shift: int | None = None
        """The offset of the program's view of all device memory from ours, or None if it has no such view."""
        self._changes: dict[_Block, bool] | None = None
        """If that view is mapped block by block, the blocks still to be mapped (True) or unmapped (False)."""

    def map(self, block: _Block) -> Bytes:
        start, size = _extent(block)
        if self._is_whole:
            if block.is_mapped and not self._map_here(block, _FIXED):
                raise NotModelled("the program has more pinned and managed allocations than can be mapped")
        elif not self._map_here(block):
            budget = budget_after_collection(address_budget)
            if not self._map_here(block):
                raise budget.refusal(size)
        buffer = (ctypes.c_uint8 * block.size).from_address(block.address)
        if not self._is_whole:
            self._unmappings[start] = unmapping = weakref.finalize(buffer, self._unmap_here, start, size)
            unmapping.atexit = False
        if block.is_mapped:
            self._map_there(block, 0)
        if self._changes is not None:
            self._changes[block] = True
        return np.frombuffer(memoryview(buffer), np.uint8)

    def _map_here(self, block: _Block, replaces: int = 0) -> bool:
        start, size = _extent(block)
        if block.is_mapped or self._shift is not None:
            return map_at(start, size, _SHARED | replaces, self._file, start - BASE)
        return map_at(start, size, PRIVATE | replaces)

    def _unmap_here(self, start: int, size: int) -> None:
        libc.munmap(start, size)
        del self._unmappings[start]

    def _map_there(self, block: _Block, shift: int) -> None:
        start, size = _extent(block)
        how = READ_WRITE, _SHARED | _FIXED_UNLESS_TAKEN, self._process.shared_file, start - BASE
        if self._process.call("mmap", start + shift, size, *how) != start + shift:
            raise NotModelled(
                f"the program needs another {in_words(size)} of address space for an allocation; "
                "raise its `ulimit -v`, or use smaller inputs"
            )

    def unmap(self, block: _Block) -> None:
        """The block's pages are zero from now on, for as long as some array refers to them."""
        start, size = _extent(block)
        if block.is_mapped:
            self._process.call("munmap", start, size)
        if block.is_mapped or self._shift is not None:
            libc.madvise(start, size, mmap.MADV_REMOVE)
        if self._shift is None:
            map_at(start, size, PRIVATE | _FIXED)
        if self._changes is not None and not self._changes.pop(block, False):
            self._changes[block] = False

    def share(self, live: Iterable[_Block]) -> int:
        """Map all device memory into the program, and return the offset of its addresses from ours."""
        if self._shift is None:
            blocks = list(live)
            held = [(block, block.bytes.copy()) for block in blocks if not block.is_mapped]
            there = self._process.call("mmap", 0, SPAN, READ_WRITE, _SHARED, self._process.shared_file, 0)
            self._shift = SPAN if there % PAGE else there - BASE
            self._changes = dict.fromkeys(blocks, True) if there % PAGE else None
            if self._is_whole and not map_at(BASE, SPAN, _SHARED | _FIXED, self._file):
                raise NotModelled("the device's memory could not be shared with the program")
            for block, contents in held:
                self._map_here(block, _FIXED)
                block.bytes[:] = contents
        return self._shift

    def update_program(self) -> None:
        while self._changes:
            block, is_gained = self._changes.popitem()
            if is_gained:
                self._map_there(block, SPAN)
            else:
                start, size = _extent(block)
                self._process.call("munmap", start + SPAN, size)

    def close(self) -> None:
        for unmapping in list(self._unmappings.values()):
            unmapping.detach()
        libc.munmap(BASE, SPAN)
