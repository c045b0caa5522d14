"""How much memory and address space this process may still take.

When address space runs out, as under `ulimit -v`, an allocation fails. When memory runs out, Linux kills a
process. So work that may take much memory has to check first.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import mmap
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from gpusync.runtime import cgroups
from gpusync.runtime.cores import usable_cores

MIB = 1 << 20
LITTLE = 16 * MIB
"""Allocations up to this size are not checked."""
MARGIN = 128 * MIB
"""Memory that is left for Python, and for the work that is done between two checks."""
FASTEST_FILL = 4 << 30
"""The most bytes of new memory that one core can touch in a second."""
_ARENA_MAX = -8
"""glibc's M_ARENA_MAX."""


class NoRoom(MemoryError):
    """Work that does not fit. The message says how much it needs, and what limits it."""


class Budget(NamedTuple):
    limit: int
    used: int
    what: str
    source: str
    """Who sets the limit, as the start of a clause that ends with its size."""

    @property
    def left(self) -> int:
        return self.limit - self.used - min(MARGIN, self.limit // 16)

    def refusal(self, more: int) -> NoRoom:
        needed = self.limit + max(more - self.left, self.limit // 16)
        return NoRoom(
            f"the check needs about {in_words(needed)} of {self.what}, and {self.source} "
            f"{in_words(self.limit)}; give it more, or use smaller inputs"
        )


class _CgroupFiles(NamedTuple):
    limit: str
    usage: str
    reclaimable: tuple[str, ...]
    """The entries of memory.stat for caches, which count as used although Linux can free them."""


_CGROUP_FILES = {
    2: _CgroupFiles("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")),
    1: _CgroupFiles(
        "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
    ),
}
"""For each cgroup version."""


def why_no_room(error: MemoryError) -> str:
    return str(error) or "the checker ran out of memory"


def in_words(size: int) -> str:
    return f"{size / (1 << 30):,.1f} GiB" if size >> 30 else f"{size / MIB:.0f} MiB"


def address_limit() -> int | None:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY or sys.platform != "linux" else limit


def address_budget() -> Budget:
    pages = int(Path("/proc/self/statm").read_text().split()[0]) if sys.platform == "linux" else 0
    limit = address_limit()
    source = "`ulimit -v` allows" if limit else "the system allows"
    return Budget(limit or 1 << 47, pages * mmap.PAGESIZE, "address space", source)


def memory_budget() -> Budget:
    """The tightest among the machine's and those of the cgroups that hold this process."""
    machine = _machine_budget()
    return min([machine, *_cgroup_budgets(machine.limit)], key=lambda budget: budget.left)


def _numbers(file: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, file.read_text().splitlines())}


def _machine_budget() -> Budget:
    try:
        sizes = _numbers(cgroups.ROOT / "proc/meminfo")
        total, left = sizes["MemTotal:"] + sizes["SwapTotal:"], sizes["MemAvailable:"] + sizes["SwapFree:"]
        return Budget(total << 10, total - left << 10, "memory", "this machine has")
    except (OSError, KeyError):
        return Budget(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE, 0, "memory", "this machine has")


def _cgroup_budgets(most: int) -> Iterator[Budget]:
    for folder, files in _memory_cgroups():
        with contextlib.suppress(OSError, ValueError):  # Version 2 writes "max" for no limit.
            if (limit := int((folder / files.limit).read_text())) < most:
                caches = _numbers(folder / "memory.stat")
                used = int((folder / files.usage).read_text())
                used -= sum(caches.get(name, 0) for name in files.reclaimable)
                yield Budget(limit, used, "memory", "its container allows")


@functools.cache
def _memory_cgroups() -> list[tuple[Path, _CgroupFiles]]:
    found = [(folder, _CGROUP_FILES[version]) for folder, version in cgroups.folders("memory")]
    return [(folder, files) for folder, files in found if (folder / files.limit).exists()]


def require_room(addresses: int = 0, memory: int = 0) -> None:
    """Raise NoRoom unless so many more bytes can be mapped, and so many more touched."""
    for more, budget_now in ((addresses, address_budget), (memory, memory_budget)):
        if more > LITTLE and more > budget_now().left:
            if more > (budget := budget_after_collection(budget_now)).left:
                raise budget.refusal(more)


def budget_after_collection(budget_now: Callable[[], Budget]) -> Budget:
    """Collect garbage first, since it may still hold the memory of earlier runs."""
    gc.collect()
    return budget_now()


class _Watch:
    """Polls the free memory for work that allocates as it goes, more often when less is left."""

    def __init__(self) -> None:
        self._next_reading = 0.0
        self._left = 0

    def memory_left(self) -> int:
        """The last reading, which is renewed before all cores together could have used it up."""
        if (now := time.monotonic()) >= self._next_reading:
            self._left = memory_budget().left
            self._next_reading = now + min(0.1, self._left / (FASTEST_FILL * usable_cores()))
        return self._left


memory_left = _Watch().memory_left


@functools.cache
def spare_addresses() -> None:
    """Call this before starting threads, or glibc reserves 64 MiB of address space for each."""
    if address_limit() and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_ARENA_MAX, 1)
