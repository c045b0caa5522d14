// block=64 out0=570: cp.async through three stages, with a tail.
#include "wrappers.cuh"
constexpr int STAGES = 3, ROUNDS = 4;

KERNEL(kernel) {
  __shared__ int stage[STAGES][64];
  int t = threadIdx.x, sum = 0;
  for (int i = 0; i < STAGES - 1; i++) {
    copy(&stage[i][t], &data[i * 64 + t]);
    commit();
  }
#pragma unroll 1
  for (int i = 0; i < ROUNDS; i++) {
    wait_for_copies<STAGES - 2>();
    __syncthreads();
    copy(&stage[(i + STAGES - 1) % STAGES][t], &data[(i + STAGES - 1) * 64 + t]);
    commit();  // a group a round
    sum += stage[i % STAGES][63 - t];
  }
  wait_for_copies<0>();
  __syncthreads();  // before the last stage
  out[t] = sum - stage[(ROUNDS + 1) % STAGES][63 - t] + 317;
}
