"""The AMD chips, and what differs among them."""

from __future__ import annotations

from typing import NamedTuple

from gpusync.ir.types import Scope
from gpusync.targets.gpu import KIB
from gpusync.targets.target import Capacity


class Clock(NamedTuple):
    intrinsic: str
    meaning: str


MEMORY_TIME = Clock("llvm.amdgcn.s.memtime", "shader cycles; wraps at 2^64")
SHADER_CYCLES = Clock("llvm.readcyclecounter", "shader cycles; wraps at 2^60")
REAL_TIME = Clock("llvm.readsteadycounter", "ticks of 10 ns; wraps at 2^64")
"""The clock for gfx11, whose cycle counter has 20 bits, and so wraps within a millisecond."""


class Chip(NamedTuple):
    name: str
    version: int
    """As ROCm's device libraries number it: 1000 major + 100 minor + stepping."""
    lanes: int
    shared_bytes: int
    """The most that one block can ask for."""
    capacity: Capacity
    clock: Clock
    writes_back_from: Scope | None = None
    """The narrowest scope at which a release has a `buffer_wbl2`."""

    @property
    def has_split_counters(self) -> bool:
        """Whether each kind of pending access has a wait instruction of its own."""
        return self.version >= 12000


# Lanes, compute units and shared memory are from ROCm's "GPU hardware specifications", for one die of an
# MI250X, an MI300X, an MI355X, an RX 6950 XT, an RX 7900 XTX and an RX 9070 XT. Threads and blocks are from
# `getMaxWavesPerEU` and `getMaxWorkGroupsPerCU` in LLVM's AMDGPUBaseInfo.cpp. From gfx1030 on, a
# multiprocessor is a pair of compute units, as HIP counts them.
CHIPS = (
    Chip("gfx90a", 9010, 64, 64 * KIB, Capacity(110, 2048, 32, 64 * KIB), MEMORY_TIME, Scope.SYSTEM),
    Chip("gfx942", 9402, 64, 64 * KIB, Capacity(304, 2048, 32, 64 * KIB), MEMORY_TIME, Scope.CLUSTER),
    Chip("gfx950", 9500, 64, 160 * KIB, Capacity(256, 2048, 32, 160 * KIB), MEMORY_TIME, Scope.CLUSTER),
    Chip("gfx1030", 10300, 32, 64 * KIB, Capacity(40, 2048, 64, 128 * KIB), MEMORY_TIME),
    Chip("gfx1100", 11000, 32, 64 * KIB, Capacity(48, 2048, 64, 128 * KIB), REAL_TIME),
    Chip("gfx1201", 12001, 32, 64 * KIB, Capacity(32, 2048, 64, 128 * KIB), SHADER_CYCLES),
)
