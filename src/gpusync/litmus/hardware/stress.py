"""The conditions under which instances run. Each weak outcome needs its own."""

from __future__ import annotations

from typing import Any

import gpusync as gs
from gpusync.frontends.python.intrinsics import u32

SCRATCH_WORDS = 1 << 20


@gs.record
class Stress:
    width: int
    """Instances in a block; a power of two."""
    scatter: int = 1
    """An odd stride between the cells of neighbouring instances. With 1, a warp's accesses coalesce."""
    delay: int = 1
    """A warp first waits for a random number of cycles below this, which varies the threads' timing."""
    stores: int = 0
    """A warp first makes up to this many stray stores, and as many `updates` and `loads`.

    They fill the queues on some paths to memory, so that an access can overtake the one before it.
    """
    updates: int = 0
    loads: int = 0
    words: int = SCRATCH_WORDS
    """How many words the stray accesses spread over; a power of two."""

    def apply(self, scratch: Any, seed: int) -> None:
        warp = _mix(u32(seed) + u32(gs.thread_id() // gs.num_lanes()))
        start = gs.clock()
        while u32(gs.clock() - start) < warp % u32(self.delay):
            pass
        stores, updates, loads = tuple(_share(most, warp) for most in (self.stores, self.updates, self.loads))
        lane = warp + u32(gs.thread_id())
        for turn in range(stores + updates + loads):
            lane = _mix(lane)
            if turn < stores:
                gs.atomic_store(scratch, lane & self.words - 1, 1, "relaxed", "device")
            elif turn < stores + updates:
                gs.atomic_add(scratch, lane & self.words - 1, 1, "relaxed", "device")
            else:
                gs.atomic_load(scratch, lane & self.words - 1, "relaxed", "device")


@gs.function
def _share(most: int, random: int) -> int:
    return most * (random >> 24) + 128 >> 8


@gs.function
def _mix(number: int) -> int:
    """A uint32 that looks random."""
    once = (number ^ number >> 16) * u32(0x9E3779B1)
    twice = (once ^ once >> 15) * u32(0x85EBCA6B)
    return twice ^ twice >> 13


GPU_STRESSES = (
    Stress(width=512, stores=1, words=256),
    Stress(width=512, stores=1, words=4096),
    Stress(width=128, updates=1, words=256),
    Stress(width=512, updates=3, loads=4, words=1 << 16),
    Stress(width=256, scatter=419, delay=1024, stores=4),
    Stress(width=256, scatter=3, delay=4096),
)
"""The first four expose weak outcomes fastest on an H100. The rest vary cache lines and timing more."""
CPU_STRESSES = (
    Stress(width=1, delay=256),
    Stress(width=32, scatter=1, delay=1),
    Stress(width=32, scatter=17, delay=1),
)
