"""The zeroed memory that the engine works in. Only what is touched takes room."""

from __future__ import annotations

import ctypes
import itertools
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gpusync.checker.engine.state import cells, tables, world
from gpusync.checker.engine.state.codes import Outcome
from gpusync.checker.engine.state.sizes import LOCATION_BITS, REMEMBERED_JOINS, SEEN_SLOTS, SLACK, WORD
from gpusync.checker.engine.state.taints import Taint
from gpusync.checker.run.world.memory import CELL, Allocation, Bytes
from gpusync.ir.program import align
from gpusync.runtime.cores import usable_cores
from gpusync.runtime.pages import MOST_GROWTH, Growing, use_huge_pages, zeros
from gpusync.runtime.room import LITTLE, MIB, address_limit

ALIGNMENT = 64
FIRST_RING = 128
MOST_CHOICES = 1 << 20
"""The choices of one run that are recorded. The seed gives the rest again in a replay."""
SMALL_PAGES = 4 * MIB
"""The start of a pool, and any shadow below this size, use small pages: a huge page would be mostly waste."""
POOLS = {
    "heap": MOST_GROWTH - SLACK,  # Much of it is room for local variables that is never touched.
    "nodes": 16 << 30,
    "records": 16 << 30,
    "overflows": 16 << 30,
    "writes": 16 << 30,
    "locations": (world.Location.layout().size << LOCATION_BITS) - SLACK,
    "waiters": 16 << 30,
}
"""The most bytes of each pool, in their order in a `World`. They do not depend on the machine."""
LIVE_TABLE = 1 << 24
"""The most sites, regions or grids of a live world."""

_LOG_ENTRY_BYTES = tables.LogEntry.layout().size
_POOL_ROW: Any = cells.Pool.ctype() * len(POOLS)
_POOLS_AT = world.World.layout().fields["heap"].offset
_NO_BYTES: Any = ctypes.c_char * 0
_TABLES = {"sites": tables.Site, "regions": tables.Region, "grids": world.Grid}
_ROW_BYTES = {name: struct.layout().size for name, struct in _TABLES.items()}
_JOINED_BYTES = REMEMBERED_JOINS * cells.Joined.layout().size
_CHOICE_BYTES = tables.Choice.layout().size
_SEEN_BYTES, _PATH_BYTES = SEEN_SLOTS * cells.Seen.layout().size, MOST_CHOICES * _CHOICE_BYTES
FIRST_POOLS_BYTES = _SEEN_BYTES + _PATH_BYTES + len(POOLS) * (MIB + SLACK)
"""The address space that every run takes. It matters only under `ulimit -v`."""


def start_of(array: Bytes) -> int:
    """The address of a writable array, found in a third of the time that `array.ctypes` takes."""
    return ctypes.addressof(_NO_BYTES.from_buffer(array))


def shadow_bytes(allocation: Allocation) -> int:
    return (len(allocation.contents) // WORD + 2) * CELL


def copy_bytes(allocation: Allocation) -> int:
    return len(allocation.contents) << (allocation.defined is not None)


def shadow_for(allocation: Allocation, is_roomy: bool) -> Bytes:
    """Allocate a shadow.

    Huge pages are faster, but scattered accesses fill them, so they need spare memory.
    """
    if (size := shadow_bytes(allocation)) < SMALL_PAGES:
        return np.zeros(size, np.uint8)
    shadow = zeros(size)
    use_huge_pages(shadow.ctypes.data, size, is_roomy)
    return shadow


def _fill(pool: Any, most: int) -> Growing:
    """Give one of the engine's `Pool`s its memory."""
    memory = Growing(MIB + SLACK, most + SLACK)
    use_huge_pages(memory.address + SMALL_PAGES, max(memory.size - SMALL_PAGES, 0))
    pool.start = pool.next = start = memory.address
    pool.end, pool.last_end = start + min(most, memory.size - SLACK), start + most
    return memory


def _note_growth(pool: Any, memory: Growing) -> None:
    memory.size = max(memory.size, pool.end - pool.start + SLACK)


class _Pools:
    """The memory that is kept from one short run for the next, since a check may make thousands."""

    def __init__(self) -> None:
        self._seen_and_path = zeros(_SEEN_BYTES + _PATH_BYTES)
        self.seen = self._seen_and_path.ctypes.data
        self.empty = _POOL_ROW()
        """The engine's `Pool` records as they are at the start of a run."""
        self._memories = list(map(_fill, self.empty, POOLS.values()))

    def take_back(self, state: Any, row: Any) -> None:
        used = [(pool.start, pool.next - pool.start) for pool in row]
        total = sum([size for _, size in used])
        if state.outcome == Outcome.OUT_OF_MEMORY or total > MIB:
            for pool, empty, memory in zip(row, self.empty, self._memories, strict=True):
                _note_growth(pool, memory)
                empty.end = pool.end
            if any(pool.next > pool.end for pool in row):
                return
        used.append((self.seen, _SEEN_BYTES if state.prunings else 0))
        is_short = total + state.path[0].length * _CHOICE_BYTES <= LITTLE
        if is_short and (not _spare_pools or (not address_limit() and len(_spare_pools) < usable_cores())):
            for start, size in used:
                if size:
                    ctypes.memset(start, 0, size)
            _spare_pools.append(self)


_spare_pools: list[_Pools] = []


class TableSizes(NamedTuple):
    """The rows of a world's tables."""

    sites: int
    regions: int
    grids: int


class Workspace:
    """Gives a `World` its pools and tables, which last as long as this does."""

    def __init__(self, state: Any, rows: TableSizes | None, log_room: int) -> None:
        """With no `rows`, the tables grow as `make_room` asks."""
        scheduler, path, log = state.scheduler[0], state.path[0], state.log[0]
        arrays = [
            (scheduler, "ring", 8 * FIRST_RING),
            (state, "joined", _JOINED_BYTES),
            (log, "entries", (log_room + 1) * _LOG_ENTRY_BYTES),
        ]
        self._tables: dict[str, Growing] = {}
        for name, size in _ROW_BYTES.items():
            if rows:
                arrays.append((state, name, getattr(rows, name) * size))
            else:
                self._tables[name] = Growing(MIB, LIVE_TABLE * size)
                setattr(state, name, self._tables[name].address)
        self._kept: list[object] = []
        offsets = [0, *itertools.accumulate([size + -size % ALIGNMENT for _, _, size in arrays])]
        self._arrays = zeros(offsets.pop())
        address = start_of(self._arrays)
        for (owner, name, _), offset in zip(arrays, offsets, strict=True):
            setattr(owner, name, address + offset)

        try:
            pools = _spare_pools.pop()
        except IndexError:
            pools = _Pools()
        row = _POOL_ROW.from_buffer(state, _POOLS_AT)
        ctypes.memmove(row, pools.empty, ctypes.sizeof(row))
        self._pools: Iterable[Any] = row
        # The engine may still be running on another thread when the process exits.
        weakref.finalize(self, pools.take_back, state, row).atexit = False
        state.seen, path.recorded = pools.seen, pools.seen + _SEEN_BYTES
        state.nodes[0].next += cells.Node.layout().size  # Node 0 is the empty trie.
        scheduler.ring_mask, path.room, log.room = FIRST_RING - 1, MOST_CHOICES, log_room
        if not log_room:
            log.entries = 0

    def add_taints(self, tracking: Any, count: int) -> None:
        pool = tracking.pool[0]
        memory = _fill(pool, align(count * Taint.layout().size, MIB))
        weakref.finalize(self, _note_growth, pool, memory).atexit = False
        tracking.taints, self._pools = pool.start, [*self._pools, pool]

    def make_room(self, rows: TableSizes) -> None:
        for name, table in self._tables.items():
            table.grow_to(getattr(rows, name) * _ROW_BYTES[name])

    @property
    def pool_bytes(self) -> int:
        """How much the engine has taken from the pools."""
        return sum(pool.next - pool.start for pool in self._pools)

    @property
    def lacks_addresses(self) -> bool:
        """Whether a pool has run out for want of addresses, and not at its own limit."""
        return any(pool.end < min(pool.next, pool.last_end) for pool in self._pools)

    def keep(self, array: Any) -> int:
        """Keep a NumPy or ctypes array alive for the engine, and give its address."""
        self._kept.append(array)
        return int(array.ctypes.data if isinstance(array, np.ndarray) else ctypes.addressof(array))
