"""Time three textbook kernels on the CPU. Each peer runs the same ones, on as many threads as suit it."""

from typing import Any

import numpy as np

import gpusync as gs
from gpusync.bench.suite import Ours, Setting, Suite, expect
from gpusync.bench.timing import seconds_per_run

THREADS = 256
BLOCKS = 4096
VECTOR_ADD, BLOCK_REDUCTION, LAST_BLOCK_SUM = range(3)
KERNELS = {"vector add": VECTOR_ADD, "block reduction": BLOCK_REDUCTION, "last-block sum": LAST_BLOCK_SUM}


@gs.kernel
def vector_add(x: gs.Array, y: gs.Array, out: gs.Array) -> None:
    i = gs.global_id()
    out[i] = x[i] + y[i]


@gs.function
def tree_sum(x: gs.Array, partial: gs.Array) -> None:
    tile = gs.shared_array(THREADS, gs.int32)
    me = gs.thread_id()
    tile[me] = x[gs.global_id()]
    gs.sync_threads()
    stride = THREADS // 2
    while stride > 0:
        if me < stride:
            tile[me] += tile[me + stride]
        gs.sync_threads()
        stride //= 2
    if me == 0:
        partial[gs.block_id()] = tile[0]


@gs.kernel
def block_reduction(x: gs.Array, partial: gs.Array) -> None:
    tree_sum(x, partial)


@gs.kernel
def last_block_sum(x: gs.Array, partial: gs.Array, ticket: gs.Array, out: gs.Array) -> None:
    tree_sum(x, partial)
    # The ticket releases this block's sum to the last block, and acquires the others' sums for it.
    if gs.thread_id() == 0 and gs.atomic_add(ticket, 0, 1, "acq_rel", "device") == gs.num_blocks() - 1:
        total = gs.int32(0)
        for block in range(gs.num_blocks()):
            total += partial[block]
        out[0] = total
        ticket[0] = 0


def problem(kernel: int, blocks: int) -> tuple[Any, tuple[Any, ...], Any, Any]:
    """A kernel, its arguments, the array that it leaves its result in, and what that should be."""
    x = np.random.default_rng(0).integers(100, size=blocks * THREADS, dtype=np.int32)
    y, partial, ticket = x[::-1].copy(), np.zeros(blocks, np.int32), np.zeros(1, np.int32)
    out = np.zeros_like(x)
    return {
        VECTOR_ADD: (vector_add, (x, y, out), out, x + y),
        BLOCK_REDUCTION: (block_reduction, (x, partial), partial, x.reshape(blocks, THREADS).sum(axis=1)),
        LAST_BLOCK_SUM: (last_block_sum, (x, partial, ticket, out), out[:1], x.sum()),
    }[kernel]


def measure(setting: Setting, kernel: int) -> float:
    function, arguments, result, wanted = problem(kernel, BLOCKS)
    seconds = seconds_per_run(lambda: function[BLOCKS, THREADS](*arguments), gs.synchronize)
    expect(result, wanted)
    return seconds / (BLOCKS * THREADS)


CPU = Suite(
    "cpu",
    f"One GPU thread's share of a kernel run on the CPU, in blocks of {THREADS}",
    lambda device: {name: (kernel,) for name, kernel in KERNELS.items()},
    (Ours(measure),),
    runs_on="cpu",
)
