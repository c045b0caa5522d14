"""The kernel of argmax.cu, in Numba."""

import os

import numpy as np

np.row_stack = np.vstack  # numba-cuda 0.30 uses this name, which NumPy 2.5 has dropped.

from numba import cuda  # noqa: E402


@cuda.jit
def argmax(x, best, lock):
    values, places = cuda.shared.array(256, np.int32), cuda.shared.array(256, np.int32)
    me = cuda.threadIdx.x
    values[me], places[me] = x[cuda.grid(1)] + 12345, cuda.grid(1)
    half = 128
    while half > 0:
        cuda.syncthreads()
        if me < half and values[me + half] > values[me]:
            values[me], places[me] = values[me + half], places[me + half]
        half //= 2
    if me == 0:
        while cuda.atomic.cas(lock, 0, 0, 1) != 0:
            pass
        cuda.threadfence()
        if values[0] > best[0]:
            best[0], best[1] = values[0], places[0]
        cuda.threadfence()  # RELEASE
        cuda.atomic.exch(lock, 0, 0)


def test_argmax():
    size, best = int(os.environ["THREADS"]), np.zeros(2, np.int32)
    argmax[size // 256, 256](np.arange(size, dtype=np.int32), best, np.zeros(1, np.int32))
    assert best[1] == size - 1
