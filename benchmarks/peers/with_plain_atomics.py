"""Adding values by key with one CUDA C++ `atomicAdd` for each, compiled and launched by CuPy."""

import cupy
import numpy as np

from benchmarks.keys import checked_values, keys_of, values_of

SOURCE = """
#include <cuda_bf16.h>
extern "C" __global__ void add(const int *keys, const NUMBER *values, NUMBER *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(out + keys[i], values[i]);
}
"""


def scatter_add(timer, distribution, bins, size, is_narrow):
    add = cupy.RawKernel(SOURCE.replace("NUMBER", "__nv_bfloat16" if is_narrow else "float"), "add")
    drawn = keys_of(distribution, bins, size)
    checked = checked_values(drawn, is_narrow)
    # A bfloat16 is the upper half of a float32.
    first, values, out = (
        cupy.asarray(each.view(np.uint16)[1::2].copy() if is_narrow else each)
        for each in (checked, values_of(size), np.zeros(bins, np.float32))
    )
    keys, grid = cupy.asarray(drawn), ((size // 256,), (256,))
    add(*grid, (keys, first, out))
    sums = (out.get().astype(np.uint32) << 16).view(np.float32) if is_narrow else out.get()
    assert np.array_equal(sums, np.bincount(drawn, checked, bins))
    return timer(lambda: add(*grid, (keys, values, out)), cupy.cuda.Device().synchronize)
