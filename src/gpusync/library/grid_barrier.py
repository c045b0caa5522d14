"""A barrier for all the blocks of a launch.

The arrivals at a counter add up to 2^31 for any grid. So its top bit flips when the last block arrives, and
no counter is ever reset. The L2 cache serves one line about once a nanosecond, which limits a large grid. Its
blocks therefore arrive in groups, each with a counter of its own. Block 0 waits for all those counters, and
then flips a second word for each group, its gate, which that group's blocks poll.
"""

from __future__ import annotations

from gpusync.frontends.python.definitions import Const, record
from gpusync.frontends.python.intrinsics import u32
from gpusync.frontends.python.primitives import (
    atomic_add,
    atomic_load,
    atomic_store,
    fence,
    lane_id,
    sleep,
    sync_lane,
    sync_threads,
)
from gpusync.ir.types import Scope, uint32
from gpusync.library.counters import (
    LINE,
    Words,
    device_words,
    initialize,
    scope_of,
)
from gpusync.library.position import flat_block_id, flat_num_blocks, flat_num_threads, flat_thread_id

PHASE = 1 << 31
GROUPS = 32
APART = 2 * LINE
"""The distance between the words. Neighbouring cache lines would share a slice of the L2 cache."""
MOST_POLLING_AT_ONCE = 300
"""Past this many blocks, early polls hold up the arrivals, so each block pauses first."""
MOST_AT_ONE_COUNTER = 1152
"""Past this many blocks, contention for one counter costs more than block 0's second fence."""

# The words of a barrier: the counter of a small grid, then each group's counter, then each group's gate.
COUNTER, COUNTERS, GATES = 0, APART, (1 + GROUPS) * APART


@record
class GridBarrier:
    """Each thread of the grid waits in `sync` for all the others, and then sees what they wrote before.

    A launch that is given one has all its blocks resident at once, or is refused with the number that fits.
    """

    __cooperative__ = True

    scope: Const[Scope]
    words: Words

    def __init__(self, scope: Scope | str = "device", *, device: object = None) -> None:
        scope = scope_of(self, scope, narrowest=Scope.DEVICE)
        initialize(self, scope=scope, words=device_words(GATES + GROUPS * APART, uint32, scope, device))

    def sync(self) -> None:
        block, blocks = u32(flat_block_id()), u32(flat_num_blocks())
        is_small = blocks <= MOST_AT_ONE_COUNTER
        opens_gates = not is_small and block == 0
        group = (block - 1) % GROUPS
        # Only thread 0 uses this, so lane_id() is 0. ptxas cannot tell, and so adds no code to merge atomics.
        counter = (COUNTER if is_small else COUNTERS + group * APART) + lane_id()
        gate = counter if is_small else GATES + group * APART
        # The first block at a counter makes up the sum for the others, which each add one.
        others = blocks - 1 if is_small else (blocks - 1 - block) // GROUPS
        is_first = block == 0 if is_small else block <= GROUPS
        share = u32(PHASE - others if is_first else 1)

        sync_threads()  # Orders the block's writes before its RELEASE.
        if opens_gates:
            self._open_gates()
        elif flat_thread_id() == 0:
            # RELEASE pairs with the ACQUIRE of whoever sees this counter flip: every block, or block 0.
            before = atomic_add(self.words, counter, share, "release", self.scope)
            if not (is_small and (before + share ^ before) & PHASE):
                if blocks > MOST_POLLING_AT_ONCE:
                    sleep(200)
                self._wait(gate, before)
            fence("acquire", self.scope)  # Pairs with each block's RELEASE, or with block 0's in _open_gates.
        sync_lane()  # Only for speed: NVIDIA's barrier is 100 ns slower for a warp that arrives in pieces.
        sync_threads()  # Passes on to the block what was acquired.

    def _open_gates(self) -> None:
        """Block 0's part. Each group gets a thread, since one thread's atomic loads would not overlap."""
        phase, group = u32(0), flat_thread_id()
        while group < GROUPS:
            phase = atomic_load(self.words, GATES + group * APART, "relaxed", self.scope)
            self._wait(COUNTERS + group * APART, phase)
            fence("acquire", self.scope)  # Pairs with the RELEASE of each block in the group.
            group += flat_num_threads()
        sync_threads()
        group = flat_thread_id()
        while group < GROUPS:
            # RELEASE hands every block's writes to the ACQUIRE of each block at this gate.
            atomic_store(self.words, GATES + group * APART, ~phase, "release", self.scope)
            group += flat_num_threads()

    def _wait(self, word: int, before: int) -> None:
        while not (atomic_load(self.words, word, "relaxed", self.scope) ^ before) & PHASE:
            pass
