"""The kernels of gpusync.bench.cpu, on Numba's CUDA simulator."""

import os

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

import numpy as np

np.row_stack = np.vstack  # numba-cuda 0.30 still uses this name, which NumPy 2.5 dropped.

from numba import cuda  # noqa: E402

THREADS = 256
BLOCKS = 2


@cuda.jit
def vector_add(x, y, out):
    i = cuda.grid(1)
    out[i] = x[i] + y[i]


@cuda.jit(device=True)
def tree_sum(x, partial):
    tile = cuda.shared.array(THREADS, np.int32)
    me = cuda.threadIdx.x
    tile[me] = x[cuda.grid(1)]
    cuda.syncthreads()
    stride = THREADS // 2
    while stride > 0:
        if me < stride:
            tile[me] += tile[me + stride]
        cuda.syncthreads()
        stride //= 2
    if me == 0:
        partial[cuda.blockIdx.x] = tile[0]


@cuda.jit
def block_reduction(x, partial):
    tree_sum(x, partial)


@cuda.jit
def last_block_sum(x, partial, ticket, out):
    tree_sum(x, partial)
    if cuda.threadIdx.x == 0:
        cuda.threadfence()
        if cuda.atomic.add(ticket, 0, 1) == cuda.gridDim.x - 1:
            cuda.threadfence()
            total = 0
            for block in range(cuda.gridDim.x):
                total += partial[block]
            out[0] = total
            ticket[0] = 0


def textbook(timer, kernel):
    x = np.random.default_rng(0).integers(100, size=BLOCKS * THREADS, dtype=np.int32)
    partial, ticket, out = np.zeros(BLOCKS, np.int32), np.zeros(1, np.int32), np.zeros_like(x)
    function, arguments, result, wanted = [
        (vector_add, (x, x.copy(), out), out, 2 * x),
        (block_reduction, (x, partial), partial, x.reshape(BLOCKS, THREADS).sum(axis=1)),
        (last_block_sum, (x, partial, ticket, out), out[:1], x.sum()),
    ][kernel]
    seconds = timer(lambda: function[BLOCKS, THREADS](*arguments), cuda.synchronize)
    np.testing.assert_array_equal(result, wanted)
    return seconds / x.size
