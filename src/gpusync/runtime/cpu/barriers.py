"""Count arrivals at one of a block's barriers, in the kernel language.

As in PTX, whole warps arrive: a warp does so once all its live lanes have, and counts as a full one.
"""

from __future__ import annotations

from gpusync.ir.layout import I64, U64, Struct
from gpusync.ir.ops import WARPGROUP, WARPGROUP_BARRIERS

BARRIERS = WARPGROUP_BARRIERS + 1024 // WARPGROUP


class Barrier(Struct):
    arrived: U64
    """A mask with a bit for each warp that has arrived."""
    arrivals: I64
    """The number of arrivals. As on a GPU, a warp that arrives again counts again."""
    threads: I64
    """The number of threads that the barrier waits for, or 0 for the whole block."""
    votes: I64

    def reset(self) -> None:
        self.arrived = 0
        self.arrivals = 0
        self.votes = 0

    def arrive(self, warp: int, threads: int, votes: int) -> None:
        self.arrived |= 1 << warp
        self.arrivals += 1
        self.threads = threads
        self.votes += votes

    def is_complete(self, live_warps: U64, lanes: int) -> bool:
        """Whether its count of threads has arrived or, if it has none, every warp that has not exited.

        On an H100, threads that exit never count as arrived, even if the count is the whole block's. A
        barrier is no longer open once the block has ended.
        """
        if self.threads and live_warps:
            return self.arrivals * lanes >= self.threads
        return live_warps & ~self.arrived == 0
