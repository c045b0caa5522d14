"""The kernels of gpusync.bench.cpu, in OpenCL C, on PoCL."""

import math

import numpy as np
import pyopencl as cl
import pyopencl.array

THREADS = 256
BLOCKS = 4096
SOURCE = """
kernel void vector_add(global const int *x, global const int *y, global int *out) {
  size_t i = get_global_id(0);
  out[i] = x[i] + y[i];
}

void tree_sum(global const int *x, global int *partial, local int *tile) {
  size_t me = get_local_id(0);
  tile[me] = x[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (size_t stride = THREADS / 2; stride > 0; stride /= 2) {
    if (me < stride) tile[me] += tile[me + stride];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (me == 0) partial[get_group_id(0)] = tile[0];
}

kernel void block_reduction(global const int *x, global int *partial) {
  local int tile[THREADS];
  tree_sum(x, partial, tile);
}

kernel void last_block_sum(global const int *x, global int *partial, global int *ticket, global int *out) {
  local int tile[THREADS];
  tree_sum(x, partial, tile);
  if (get_local_id(0) == 0) {
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    if (atomic_inc(ticket) == get_num_groups(0) - 1) {
      mem_fence(CLK_GLOBAL_MEM_FENCE);
      int total = 0;
      for (size_t block = 0; block < get_num_groups(0); block++) total += partial[block];
      *out = total;
      *ticket = 0;
    }
  }
}
"""


def textbook(timer, kernel, platform="Portable Computing", blocks=BLOCKS):
    platforms = [each for each in cl.get_platforms() if platform in each.name]
    if not platforms:
        return math.nan
    context = cl.Context(platforms[0].get_devices(cl.device_type.CPU))
    queue = cl.CommandQueue(context)
    program = cl.Program(context, SOURCE).build([f"-DTHREADS={THREADS}"])
    values = np.random.default_rng(0).integers(100, size=blocks * THREADS, dtype=np.int32)
    x, y = cl.array.to_device(queue, values), cl.array.to_device(queue, values)
    out, partial, ticket = (cl.array.zeros(queue, size, np.int32) for size in (values.size, blocks, 1))
    name, arguments, result, wanted = [
        ("vector_add", (x, y, out), out, 2 * values),
        ("block_reduction", (x, partial), partial, values.reshape(blocks, THREADS).sum(axis=1)),
        ("last_block_sum", (x, partial, ticket, out), out[:1], values.sum()),
    ][kernel]
    function = cl.Kernel(program, name)
    function.set_args(*(argument.data for argument in arguments))
    seconds = timer(
        lambda: cl.enqueue_nd_range_kernel(queue, function, values.shape, (THREADS,)), queue.finish
    )
    np.testing.assert_array_equal(result.get(), wanted)
    return seconds / values.size
