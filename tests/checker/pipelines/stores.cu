// block=64 out0=65: one tile goes out by a bulk store in each round, and the last is read back.
#include "wrappers.cuh"
constexpr int N = 64, ROUNDS = 3;

KERNEL(kernel) {
  __shared__ alignas(16) int tile[N];
#pragma unroll 1
  for (int r = 0; r < ROUNDS; r++) {
    tile[threadIdx.x] = r + threadIdx.x;
    proxy_fence();
    __syncthreads();  // filled
    if (threadIdx.x == 0) {
      bulk_store(data + r * N, tile, 4 * N);
      asm volatile("cp.async.bulk.commit_group;" ::: "memory");
      asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    }
    __syncthreads();  // free
  }
  if (threadIdx.x == 0) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
  __syncthreads();  // written
  out[threadIdx.x] = data[ROUNDS * N - 1 - threadIdx.x];
}
