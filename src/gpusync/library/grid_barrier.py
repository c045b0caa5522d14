"""A barrier for all the blocks of a launch.

The arrivals at a counter add up to 2^31, so its top bit flips when the last block arrives, whatever the
grid, and no counter is ever reset. The L2 cache serves one line about once a nanosecond, and that is what a
large grid waits for. So its blocks arrive at several counters, and block 0 watches those and opens as many
gates.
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
    static_range,
    sync_threads,
)
from gpusync.ir.types import Scope, uint32
from gpusync.library.counters import (
    LINE,
    Words,
    device_words,
    flat_block_id,
    flat_num_blocks,
    initialize,
    scope_of,
)
from gpusync.library.position import flat_thread_id

PHASE = 1 << 31
GROUPS = 8
MOST_AT_ONE_COUNTER = 768
"""Past this many blocks, the wait for the one line costs more than block 0's second fence."""

# The lines of a barrier: the counter of a small grid, then each group's counter, then each group's gate.
COUNTER, COUNTERS, GATES = 0, 1, 1 + GROUPS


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
        initialize(self, scope=scope, words=device_words((GATES + GROUPS) * LINE, uint32, scope, device))

    def sync(self) -> None:
        block, blocks = u32(flat_block_id()), u32(flat_num_blocks())
        is_small = blocks <= MOST_AT_ONE_COUNTER
        group = block % GROUPS
        # The first thread's lane is 0. ptxas cannot know that, so it adds no code to merge lanes' updates.
        counter = (COUNTER if is_small else COUNTERS + group) * LINE + lane_id()
        # The first block at a counter makes up the sum for the others, which each add one.
        members = blocks if is_small else (blocks - group + GROUPS - 1) // GROUPS
        share = u32(PHASE - (members - 1) if block < (1 if is_small else GROUPS) else 1)

        sync_threads()  # Orders the block's writes before its first thread's RELEASE.
        if flat_thread_id() == 0:
            # RELEASE pairs with the ACQUIRE of whoever sees this counter flip: every block, or block 0.
            before = atomic_add(self.words, counter, share, "release", self.scope)
            if is_small:
                if not (before + share ^ before) & PHASE:
                    self._wait(COUNTER, 1, before)
            elif block == 0:
                self._open_gates(before)
            else:
                self._wait(GATES + group, 1, before)
            fence("acquire", self.scope)  # Pairs with each block's RELEASE, or with block 0's in _open_gates.
        sync_threads()  # Passes on to the block what its first thread acquired.

    def _open_gates(self, before: int) -> None:
        self._wait(COUNTERS, GROUPS, before)
        fence(
            "acq_rel", self.scope
        )  # Takes each block's RELEASE, and hands them all to each block's ACQUIRE.
        for group in static_range(GROUPS):
            atomic_store(self.words, (GATES + group) * LINE, ~before, "relaxed", self.scope)

    def _wait(self, first: int, lines: int, before: int) -> None:
        """Until each of some lines has left the phase of `before`."""
        flipped = u32(0)
        while not flipped:
            flipped = u32(PHASE)
            for line in static_range(lines):
                flipped &= atomic_load(self.words, (first + line) * LINE, "relaxed", self.scope) ^ before
