// block=64 out0=0: two bulk copies of what the block has just stored, on one mbarrier.
#include "wrappers.cuh"

KERNEL(kernel) {
  __shared__ alignas(128) int tile[2][64];
  __shared__ uint64_t full;
  if (threadIdx.x == 0) init(&full, 1);
  data[threadIdx.x] = data[64 + threadIdx.x] = threadIdx.x;
  proxy_fence();
  __syncthreads();
  if (threadIdx.x == 0) {
    expect(&full, 512);
    bulk_load(tile[0], data, 256, &full);
    bulk_load(tile[1], data + 64, 256, &full);
  }
  await(&full, 0);
  out[threadIdx.x] = tile[0][threadIdx.x] + tile[1][threadIdx.x];
}
