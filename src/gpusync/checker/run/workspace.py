"""The zeroed memory that the engine works in. All is mapped at once, and only what is touched takes room."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import sys
from typing import Any

import numpy as np

from gpusync.checker.engine import items, state, tables
from gpusync.checker.engine.locations import LOCATION_BITS
from gpusync.checker.engine.records import SEEN_SLOTS
from gpusync.checker.engine.regions import WORD
from gpusync.checker.engine.tries import REMEMBERED_JOINS
from gpusync.checker.run.memory import Bytes
from gpusync.ir.program import align

MIB = 1 << 20
CELL = items.Cell.layout().size
SMALL_SHADOW = 4 * MIB
SLACK = 64 * MIB
"""After each pool, for the step during which it runs out."""
NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
SHARE = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 6
"""The most of this machine's memory that one pool may take."""
POOLS = {
    "heap": 4 * SHARE,  # Much of it is room for local variables that is never touched.
    "nodes": SHARE,
    "records": SHARE,
    "overflows": SHARE,
    "entries": SHARE,
    "locations": min(SHARE, (state.Location.layout().size << LOCATION_BITS) - SLACK),
    "waiters": SHARE,
}


def _pages(size: int) -> mmap.mmap:
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NO_RESERVE)


def shadow_for(size: int) -> Bytes:
    """The cells for an allocation of so many bytes. They may well be more than the machine could hold."""
    length = (size // WORD + 2) * CELL
    if length < SMALL_SHADOW:
        return np.zeros(length, np.uint8)
    pages = _pages(length)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


class Workspace:
    """Gives a `Machine` its pools and tables, which last as long as this does."""

    def __init__(self, machine: Any, most_threads: int, log_room: int) -> None:
        ring = 1 << most_threads.bit_length()
        sizes = {
            "ring": 8 * ring,
            "joined": REMEMBERED_JOINS * items.Joined.layout().size,
            "seen": SEEN_SLOTS * items.Seen.layout().size,
            "log": (log_room + 1) * tables.Event.layout().size,
            **{name: size + SLACK for name, size in POOLS.items()},
        }
        total = sum(align(size, mmap.PAGESIZE) for size in sizes.values())
        self._mapping = _pages(total)
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        for name, size in sizes.items():
            if name in POOLS:
                pool = getattr(machine, name)[0]
                pool.start, pool.next, pool.end = address, address, address + POOLS[name]
            else:
                setattr(machine, name, address)
            address += align(size, mmap.PAGESIZE)
        machine.nodes[0].next += items.Node.layout().size  # Node 0 is the empty trie.
        machine.ring_mask, machine.log_room = ring - 1, log_room
        if not log_room:
            machine.log = 0
