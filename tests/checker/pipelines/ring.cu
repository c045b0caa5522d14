// block=96 out0=960: a producer warp fills two stages by bulk copies, and two warps empty them.
#include "wrappers.cuh"
constexpr int N = 64, STAGES = 2, ROUNDS = 6;

KERNEL(kernel) {
  __shared__ alignas(16) int stage[STAGES][N];
  __shared__ uint64_t full[STAGES], empty[STAGES];
  if (threadIdx.x < STAGES) {
    init(full + threadIdx.x, 1);
    init(empty + threadIdx.x, 2);
  }
  __syncthreads();
  if (threadIdx.x == N) {
#pragma unroll 1
    for (int r = 0; r < ROUNDS; r++) {
      int s = r % STAGES, lap = r / STAGES % 2;
      await(empty + s, lap ^ 1);
      expect(full + s, 256);
      bulk_load(stage[s], data + r * N, 4 * N, full + s);
    }
  } else if (threadIdx.x < N) {
    int sum = 0;
#pragma unroll 1
    for (int r = 0; r < ROUNDS; r++) {
      int s = r % STAGES, lap = r / STAGES % 2;
      await(full + s, lap);
      sum += stage[s][threadIdx.x];
      proxy_fence();
      __syncwarp();
      if (threadIdx.x % 32 == 0) arrive(empty + s);
    }
    out[threadIdx.x] = sum;
  }
}
