"""Zeroed memory in which only the touched pages take physical memory."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import sys

import numpy as np
from numpy.typing import NDArray

from gpusync.ir.program import align
from gpusync.runtime.room import LITTLE, MIB, address_budget, address_limit, memory_left, require_room

PAGE = mmap.PAGESIZE
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NO_RESERVE
FAILED = (1 << 64) - 1
"""What `mmap` gives in place of an address."""
MOST_GROWTH = 64 << 30

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t
libc.mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_size_t]
libc.munmap.argtypes = [ctypes.c_size_t] * 2
libc.madvise.argtypes = libc.mincore.argtypes = [ctypes.c_size_t] * 3

_free_places = list(range(3 << 44, 5 << 44, MOST_GROWTH))
"""Addresses that are far from each other, and from those that Linux chooses for mappings."""


def zeros(size: int) -> NDArray[np.uint8]:
    if size < MIB:
        return np.zeros(size, np.uint8)
    try:
        return np.frombuffer(mmap.mmap(-1, size, flags=PRIVATE), np.uint8)
    except OSError:
        raise address_budget().refusal(size) from None


def map_at(address: int, size: int, flags: int = PRIVATE, file: int = -1, offset: int = 0) -> bool:
    """Map memory at exactly this address. False if it is taken, or if no more may be mapped."""
    mapped: int = libc.mmap(address, size, READ_WRITE, flags, file, offset)
    if mapped not in (address, FAILED):
        libc.munmap(mapped, size)
    return mapped == address


def use_huge_pages(address: int, size: int, is_wanted: bool = True) -> None:
    """Huge pages are faster if much of the range is touched, but waste memory if little is."""
    if sys.platform == "linux":
        libc.madvise(address, size, mmap.MADV_HUGEPAGE if is_wanted else mmap.MADV_NOHUGEPAGE)


def untouched(address: int, size: int) -> int:
    """How many bytes of a range take no memory yet."""
    is_resident = np.zeros(align(address % PAGE + size, PAGE) // PAGE, np.uint8)
    libc.mincore(address - address % PAGE, len(is_resident) * PAGE, is_resident.ctypes.data)
    return PAGE * (len(is_resident) - int(np.count_nonzero(is_resident & 1)))


def require_room_to_fill(*arrays: NDArray[np.uint8], more: int = 0) -> None:
    """Raise NoRoom unless there is memory for each page of these contiguous arrays, and for `more` bytes."""
    if (size := more + sum(array.nbytes for array in arrays)) > LITTLE and size > memory_left():
        require_room(memory=more + sum(untouched(array.ctypes.data, array.nbytes) for array in arrays))


class Growing:
    """Memory that can grow in place, up to `most` bytes, and that is unmapped with this object.

    All of it is mapped at once, unless address space is limited. Then it is put far from other mappings, and
    more is mapped as it grows.
    """

    def __init__(self, first: int, most: int) -> None:
        self._place, self.size = 0, align(most, PAGE)
        """How many bytes are mapped. Whoever maps more at their end adds to this."""
        self.address: int = FAILED if address_limit() else libc.mmap(0, self.size, READ_WRITE, PRIVATE, -1, 0)
        if self.address == FAILED:
            with contextlib.suppress(IndexError):
                self._place = _free_places.pop()
            self.size = align(min(first, most), PAGE)
            self.address = libc.mmap(self._place, self.size, READ_WRITE, PRIVATE, -1, 0)
        if self.address == FAILED:
            raise address_budget().refusal(self.size)

    def grow_to(self, size: int) -> None:
        if size > self.size:
            more = align(size + size // 2, PAGE) - self.size
            if not map_at(self.address + self.size, more):
                raise address_budget().refusal(more)
            self.size += more

    def __del__(self) -> None:
        if self.address != FAILED and not sys.is_finalizing():
            libc.munmap(self.address, self.size)
        if self._place and not sys.is_finalizing():
            _free_places.append(self._place)
