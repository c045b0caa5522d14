"""Time a grid barrier, from one block on each multiprocessor to as many as fit."""

import functools
import math
import statistics

import gpusync as gs
from gpusync.bench.suite import Case, Ours, Setting, Suite, expect
from gpusync.bench.timing import seconds_per_run
from gpusync.runtime.device import Device

ROUNDS = 1000
PLACES = 4
"""A barrier's time depends on where in the L2 cache its words fall, so each figure is a mean."""
SHAPES = (1, 256), (2, 256), (4, 256), (8, 256), (16, 64), (32, 32)
"""Blocks on a multiprocessor, and their threads."""


@gs.kernel
def meet(
    barrier: gs.GridBarrier, notes: gs.Array, errors: gs.Array, rounds: int, checked: gs.Const[bool]
) -> None:
    """With `checked`, each block also passes a word to another across every barrier."""
    for turn in range(gs.int32(rounds)):
        if checked and gs.thread_id() == 0:
            notes[turn % 2, gs.block_id()] = turn
        barrier.sync()
        other = (gs.block_id() + turn) % gs.num_blocks()
        if checked and gs.thread_id() == gs.num_threads() - 1 and notes[turn % 2, other] != turn:
            gs.atomic_store(errors, 0, 1, "relaxed", "device")


def measure(setting: Setting, blocks: int, threads: int, rounds: int, places: int) -> float:
    notes, errors = gs.zeros((2, blocks), gs.int32, setting.device), gs.zeros(1, gs.int32, setting.device)
    barriers = [gs.GridBarrier(device=setting.device) for _ in range(places)]
    launch = meet[blocks, threads]
    if launch.resident_blocks(barriers[0], notes, errors, rounds, True) < blocks:
        return math.nan
    launch(barriers[0], notes, errors, rounds, True)
    expect(errors.numpy(), 0)
    runs = [functools.partial(launch, barrier, notes, errors, rounds, False) for barrier in barriers]
    return statistics.mean(seconds_per_run(run, gs.synchronize) for run in runs) / rounds


def cases(device: Device) -> dict[str, Case]:
    grids = [(each * device.multiprocessors, threads) for each, threads in SHAPES]
    return {f"{blocks:,} blocks of {threads}": (blocks, threads, ROUNDS, PLACES) for blocks, threads in grids}


BARRIER = Suite("barrier", "One grid barrier", cases, (Ours(measure),))
