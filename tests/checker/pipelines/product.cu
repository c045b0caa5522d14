// block=160 out0=32: a warp fills two stages for a warpgroup, whose `wgmma` runs one round behind.
#include "wrappers.cuh"
constexpr int A = 64 * 16, B = 16 * 8, STAGES = 2, ROUNDS = 4;
constexpr short ONE = 0x3c00, HALF = 0x3800;

DEVICE uint64_t matrix(const void* p) { return (at(p) & 0x3ffff) >> 4 | 8ull << 16 | 16ull << 32; }

KERNEL(kernel) {
  __shared__ alignas(128) short a[A], b[STAGES][B];
  __shared__ uint64_t full[STAGES], empty[STAGES];
  for (int i = threadIdx.x; i < A; i += blockDim.x) a[i] = ONE;
  if (threadIdx.x < STAGES) init(full + threadIdx.x, 32), init(empty + threadIdx.x, 128);
  proxy_fence();  // for a
  __syncthreads();
  if (threadIdx.x >= 128) {
#pragma unroll 1
    for (int r = 0; r < ROUNDS; r++) {
      await(empty + r % STAGES, r / STAGES % 2 ^ 1);
      for (int i = threadIdx.x - 128; i < B; i += 32) b[r % STAGES][i] = HALF;
      proxy_fence();  // for b
      arrive(full + r % STAGES);
    }
    return;
  }
  float d[4] = {};
#pragma unroll 1
  for (int r = 0; r < ROUNDS; r++) {
    await(full + r % STAGES, r / STAGES % 2);
    asm volatile("wgmma.fence.sync.aligned;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])::"memory");
    asm volatile("{ .reg .pred p; setp.eq.s32 p, 0, 0;"
                 "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, p, 1, 1, 0, 0; }"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                 : "l"(matrix(a)), "l"(matrix(b[r % STAGES]))
                 : "memory");
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (r) arrive(empty + (r - 1) % STAGES);
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])::"memory");
  out[threadIdx.x] = d[0];
}
