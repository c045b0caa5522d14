"""Group a test's threads into blocks, and find the barriers that a kernel can run."""

from __future__ import annotations

from collections.abc import Sequence

from gpusync.ir.types import Scope
from gpusync.litmus.syntax import Barrier, Instruction, Litmus, LitmusError


def blocks(test: Litmus) -> list[tuple[int, ...]]:
    """The numbers of the threads in each block."""
    threads = range(len(test.threads))
    return list(
        dict.fromkeys(tuple(b for b in threads if test.distance(a, b) <= Scope.BLOCK) for a in threads)
    )


def barrier_positions(test: Litmus, block: Sequence[int]) -> dict[int, list[int]]:
    """Where each thread meets its whole block. A barrier that no other thread has does nothing."""
    arrivals = {
        thread: {at: each for at, each in enumerate(test.threads[thread].code) if isinstance(each, Barrier)}
        for thread in block
    }
    for thread, barriers in arrivals.items():
        others = [each for other in block if other != thread for each in arrivals[other].values()]
        for at, barrier in list(barriers.items()):
            named_by_register = any(isinstance(operand, str) for operand in barrier.operands)
            if not barrier.waits or named_by_register or barrier.quorum not in (None, len(block)):
                raise _unsupported_barrier(barrier)
            if barrier not in others:
                del barriers[at]
    longest = max((list(barriers.values()) for barriers in arrivals.values()), key=len)
    if any(list(barriers.values()) != longest for barriers in arrivals.values()):
        raise _unsupported_barrier(longest[0])
    return {thread: list(barriers) for thread, barriers in arrivals.items()}


def _unsupported_barrier(barrier: Instruction) -> LitmusError:
    reason = "a kernel's barriers wait for the whole block, whose threads must all meet them in one order"
    return LitmusError(f"cannot run '{barrier.text}': {reason}", barrier.line)
