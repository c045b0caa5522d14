"""Barriers for a whole block, or for some of its warps.

AMD has one barrier for a block, so there each named barrier is a word of shared memory. Its low bits count
the threads that have arrived, and the rest count the times that it has opened.
"""

from __future__ import annotations

from typing import Any

from gpusync.frontends.python import primitives
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import dtype_of, has, i64, instruction, static_assert, u32
from gpusync.frontends.python.primitives import atomic_cas, atomic_load, fence, num_lanes, sleep, sync_lane
from gpusync.frontends.python.primitives.private import block_singleton, require
from gpusync.ir.attributes import BarrierKind
from gpusync.ir.ops import WARPGROUP_BARRIERS, Op
from gpusync.ir.types import uint32
from gpusync.library.counters import clear
from gpusync.library.position import MOST_THREADS, flat_num_threads
from gpusync.library.shuffles import is_first_lane

LAST_BARRIER = WARPGROUP_BARRIERS - 1
PHASE = 2 * MOST_THREADS


@function
def sync_threads(barrier: Any = None, threads: Any = None) -> None:
    """Wait for every thread of the block that has not exited, and order memory among them.

    With a `barrier`, from 1 to 15, wait only until `threads` threads have come to that one, in whole warps.
    """
    if barrier is None and threads is None:
        primitives.sync_threads()
    else:
        _meet(barrier, threads, waits=True)


@function
def arrive_threads(barrier: Any, threads: Any) -> None:
    """Arrive at a named barrier without waiting. Threads that wait there see this warp's earlier writes."""
    _meet(barrier, threads, waits=False)


@function
def _meet(barrier: Any, threads: Any, waits: bool) -> None:
    static_assert(
        barrier is not None and threads is not None,
        "a named barrier needs its number and its count of threads",
        "give both, as in `sync_threads(1, 128)`",
    )
    static_assert(
        dtype_of(barrier).kind in "iu" and dtype_of(threads).kind in "iu",
        "a barrier's number and its count of threads must be integers",
    )
    lanes = int(num_lanes())
    require(
        (barrier >= 1) & (barrier <= LAST_BARRIER),
        f"the named barriers are 1 to {LAST_BARRIER}, not {barrier}",
        "barrier 0 is that of `sync_threads()`",
    )
    require(
        (threads > 0) & (threads <= MOST_THREADS) & (threads & lanes - 1 == 0),
        f"a barrier counts whole warps of {lanes} lanes, up to {MOST_THREADS} threads, and not {threads}",
        "use a multiple of `gs.num_lanes()`",
    )
    require(
        i64(threads) - lanes < flat_num_threads(),
        f"a barrier for {threads} threads never opens in a block of {flat_num_threads()}",
    )
    if not has("barrier.named"):
        meet_in_shared_memory(barrier, threads, waits)
        return
    result, kind = (u32, BarrierKind.SYNC) if waits else (None, BarrierKind.ARRIVE)
    instruction(Op.NAMED_BARRIER, result, u32(barrier), u32(threads), False, True, attribute=kind)


@function
def meet_in_shared_memory(barrier: int, threads: int, waits: bool) -> None:
    """A named barrier in software. One lane acts for its warp, so it is safe for a wave in lockstep."""
    words = block_singleton(clear, "named_barriers", LAST_BARRIER + 1, uint32)
    sync_lane()  # Orders the warp's accesses before its RELEASE.
    if is_first_lane():
        word = atomic_load(words, barrier, "relaxed", "block")
        # The swap that opens the barrier also resets the count, since other warps may already be arriving for
        # its next use. RELEASE pairs with the ACQUIRE of each warp that waits, through the later arrivals.
        while (seen := atomic_cas(words, barrier, word, _arrived(word, threads), "release", "block")) != word:
            word = seen
        if waits:
            while atomic_load(words, barrier, "relaxed", "block") ^ word < PHASE:
                sleep(32)
            fence("acquire", "block")
    if waits:
        sync_lane()  # Passes on to the warp what was acquired.


@function
def _arrived(word: int, threads: int) -> int:
    count = word % PHASE + u32(num_lanes())
    return u32(word - word % PHASE + (PHASE if count >= threads else count))
