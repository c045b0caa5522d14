"""Keep a virtual timer. A kernel may only assume that it moves forwards, so the engine sets its pace."""

from __future__ import annotations

from gpusync.checker.engine.state.world import Thread, World
from gpusync.frontends.python.definitions import function
from gpusync.frontends.python.intrinsics import u64
from gpusync.ir.layout import U32, U64

TICK = 32
CASUAL_READS = 8
"""A thread that reads the timer more often than this in one turn is waiting for time to pass."""
LONGEST_LEAP = 40


@function(inline=False)
def read_timer(thread: Thread) -> U64:
    """During the proof of a hang, time stands still between leaps, so that the state can come round again."""
    world = thread.world
    if world.proof.has_refusal:
        # Time stands still, since the thread may be waiting for the one that was refused.
        return world.scheduler.now
    world.proof.timer_was_read = True
    thread.timer_reads += 1
    if thread.timer_reads > CASUAL_READS:
        leap(world, min(thread.timer_reads // 2, 24))
    elif not world.proof.is_under_way:
        world.scheduler.now += TICK
    return world.scheduler.now


@function
def leap(world: World, bits: U32) -> None:
    """Move the timer on by about `2**bits` nanoseconds, in a way that a 32-bit clock sees too."""
    world.scheduler.now += (u64(5) << min(bits, LONGEST_LEAP)) // 3
