"""Time a grid barrier, from one block on each multiprocessor to as many as fit."""

import math

import gpusync as gs
from gpusync.bench.peers import CudaProgram
from gpusync.bench.suite import Case, Ours, Setting, Suite, expect
from gpusync.bench.timing import seconds_per_run
from gpusync.runtime.device import Device

ROUNDS = 1000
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


def measure(setting: Setting, blocks: int, threads: int, rounds: int) -> float:
    notes, errors = gs.zeros((2, blocks), gs.int32, setting.device), gs.zeros(1, gs.int32, setting.device)
    arguments = gs.GridBarrier(device=setting.device), notes, errors, rounds
    launch = meet[blocks, threads]
    if launch.resident_blocks(*arguments, True) < blocks:
        return math.nan
    launch(*arguments, True)
    expect(errors.numpy(), 0)
    return seconds_per_run(lambda: launch(*arguments, False), gs.synchronize) / rounds


def cases(device: Device) -> dict[str, Case]:
    grids = [(each * device.multiprocessors, threads) for each, threads in SHAPES]
    return {f"{blocks:,} blocks of {threads}": (blocks, threads, ROUNDS) for blocks, threads in grids}


BARRIER = Suite("barrier", "One grid barrier", cases, (Ours(measure), CudaProgram("grid.sync", "barrier.cu")))
