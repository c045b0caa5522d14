"""Numba's side of the launch and compile benchmarks."""

import numpy as np

np.row_stack = np.vstack  # numba-cuda 0.30 still uses this name, which NumPy 2.5 dropped.

from numba import config, cuda  # noqa: E402

config.CUDA_LOW_OCCUPANCY_WARNINGS = False
SIZE = 128


def scale(timer, tensors=0, factor=2):
    @cuda.jit
    def multiply(x, y, n):
        i = cuda.grid(1)
        if i < n:
            y[i] = x[i] * factor

    values = np.arange(SIZE, dtype=np.float32)
    x, y = cuda.to_device(values), cuda.to_device(np.zeros_like(values))
    source, result = x, y
    if tensors:
        import torch

        source, result = torch.as_tensor(x, device="cuda"), torch.as_tensor(y, device="cuda")
    seconds = timer(lambda: multiply[1, SIZE](source, result, SIZE), cuda.synchronize)
    np.testing.assert_array_equal(y.copy_to_host(), values * factor)
    return seconds
