// block=128 out0=576: as in a persistent GEMM, consumers sum a ring's stages and store each tile in bulk.
#include "wrappers.cuh"
constexpr int N = 64, STAGES = 2, TILES = 3, ROUNDS = 2;

DEVICE void consumers_meet() { asm volatile("bar.sync 1, 64;" ::: "memory"); }

KERNEL(kernel) {
  __shared__ alignas(16) int stage[STAGES][N], result[N];
  __shared__ uint64_t full[STAGES], empty[STAGES];
  if (threadIdx.x < STAGES) {
    init(full + threadIdx.x, 1);
    init(empty + threadIdx.x, N);
  }
  __syncthreads();
  if (threadIdx.x == N) {
#pragma unroll 1
    for (int r = 0; r < TILES * ROUNDS; r++) {
      await(empty + r % STAGES, r / STAGES % 2 ^ 1);
      bulk_load(stage[r % STAGES], data + r * N, 4 * N, full + r % STAGES);
      expect(full + r % STAGES, 4 * N);
    }
  } else if (threadIdx.x < N) {
#pragma unroll 1
    for (int tile = 0; tile < TILES; tile++) {
      int sum = 0;
#pragma unroll 1
      for (int r = tile * ROUNDS; r < (tile + 1) * ROUNDS; r++) {
        await(full + r % STAGES, r / STAGES % 2);
        sum += stage[r % STAGES][threadIdx.x];
        proxy_fence();  // for the stage
        arrive(empty + r % STAGES);
      }
      if (threadIdx.x == 0) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
      consumers_meet();  // free
      result[threadIdx.x] = sum;
      proxy_fence();  // for the result
      consumers_meet();  // filled
      if (threadIdx.x == 0) {
        bulk_store(out, result, 4 * N);
        asm volatile("cp.async.bulk.commit_group;" ::: "memory");
      }
    }
    if (threadIdx.x == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  }
}
