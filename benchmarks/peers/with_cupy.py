"""CuPy's side of the launch and compile benchmarks."""

import math

import cupy
import numpy as np

SIZE = 128
SOURCE = """
extern "C" __global__ void multiply(const float *x, float *y, long long n) {
  long long i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] * FACTOR;
}
"""


def scale(timer, tensors=0, factor=2):
    if tensors:
        return math.nan
    multiply = cupy.RawKernel(SOURCE.replace("FACTOR", str(factor)), "multiply")
    values = np.arange(SIZE, dtype=np.float32)
    x, y = cupy.asarray(values), cupy.asarray(np.zeros_like(values))
    seconds = timer(lambda: multiply((1,), (SIZE,), (x, y, SIZE)), cupy.cuda.runtime.deviceSynchronize)
    np.testing.assert_array_equal(y.get(), values * factor)
    return seconds
