// Faults with AMD's builtin fences and barriers. test_fixes.py reads the comment above each kernel.
#include "kernel.h"

__device__ void meet() {
  __builtin_amdgcn_s_waitcnt(0);
  __builtin_amdgcn_s_barrier();  // All waves.
}

// grid=1 block=128 finds=race out0=127 adds: __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
KERNEL(bare_barrier_in_a_helper) {
  __shared__ int first[128], second[128];
  first[threadIdx.x] = threadIdx.x;
  meet();
  second[threadIdx.x] = first[127 - threadIdx.x];
  meet();
  out[threadIdx.x] = second[threadIdx.x ^ 64] + 64;
}

__device__ void short_meet() { __builtin_amdgcn_s_barrier(); }

// grid=1 block=128 finds=race out0=63 adds: __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"); __builtin_amdgcn_s_barrier();
KERNEL(bare_barrier_for_both_spaces) {
  __shared__ int tile[128];
  tile[threadIdx.x] = threadIdx.x;
  short_meet();
  data[threadIdx.x] = tile[127 - threadIdx.x];
  short_meet();
  out[threadIdx.x] = data[threadIdx.x ^ 64];
}

#define MEET() __builtin_amdgcn_s_barrier()

// grid=1 block=256 finds=race out0=32640 adds: #define MEET() (__builtin_amdgcn_fence(__ATOMIC_RELEASE
KERNEL(bare_barrier_in_a_macro) {
  __shared__ int sums[256];
  sums[threadIdx.x] = threadIdx.x;
  MEET();
  for (int step = 128; step; step /= 2) {
    if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];
    MEET();
  }
  if (threadIdx.x == 0) out[0] = sums[0];
}

// grid=1 block=128 finds=race out0=127 adds: if (blockDim.x > 1) { __builtin_amdgcn_fence
KERNEL(bare_barrier_under_a_condition) {
  data[threadIdx.x] = threadIdx.x;
  if (blockDim.x > 1) __builtin_amdgcn_s_barrier();
  out[threadIdx.x] = data[127 - threadIdx.x];
}

// grid=1 block=128 finds=race out0=127 adds: __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
KERNEL(no_acquire_after_a_barrier) {
  __shared__ int tile[128];
  tile[threadIdx.x] = threadIdx.x;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  out[threadIdx.x] = tile[127 - threadIdx.x];
}

// grid=1 block=128 finds=race out0=127 adds: __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
KERNEL(narrow_fence_at_a_barrier) {
  data[threadIdx.x] = threadIdx.x;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  out[threadIdx.x] = data[127 - threadIdx.x];
}

// grid=1 block=128 finds=race out0=127 adds: __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
KERNEL(barrier_on_shared_memory) {
  data[threadIdx.x] = threadIdx.x;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
  out[threadIdx.x] = data[127 - threadIdx.x];
}

// grid=1 block=128 finds=race out0=127 adds: __syncthreads();
KERNEL(barrier_with_the_wrong_flag) {
  data[threadIdx.x] = threadIdx.x;
  __barrier(__CLK_LOCAL_MEM_FENCE);
  out[threadIdx.x] = data[127 - threadIdx.x];
}

// grid=1 block=128 finds=race out0=127 adds: __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
KERNEL(assembly_with_no_clobber) {
  __shared__ int tile[128];
  tile[threadIdx.x] = threadIdx.x;
  asm volatile("s_waitcnt lgkmcnt(0)\n"
               "s_barrier" ::);
  out[threadIdx.x] = tile[127 - threadIdx.x];
}

// grid=1 block=128 finds=race out0=127 adds: __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
KERNEL(assembly_waits_for_shared_memory) {
  data[threadIdx.x] = threadIdx.x;
  asm volatile("s_waitcnt lgkmcnt(0)\n s_barrier" ::: "memory");
  out[threadIdx.x] = data[127 - threadIdx.x];
}

// grid=1 block=128 finds=race out0=1 adds: __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront", "local");
KERNEL(bare_wave_barrier) {
  __shared__ int tile[128];
  tile[threadIdx.x] = threadIdx.x;
  __builtin_amdgcn_wave_barrier();
  out[threadIdx.x] = tile[threadIdx.x ^ 1];
}

// grid=1 block=128 finds=race out0=381 adds: __syncthreads();
KERNEL(tile_is_refilled_too_soon) {
  __shared__ int tile[128];
  int sum = 0;
  for (int round = 0; round < 3; round++) {
    tile[threadIdx.x] = threadIdx.x;
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
    sum += tile[127 - threadIdx.x];
  }
  out[threadIdx.x] = sum;
}

// grid=2 block=1 finds=race out0=7 adds: __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
KERNEL(signal_fence_on_shared_memory) {
  if (blockIdx.x == 0) {
    data[0] = 7;
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent", "local");
    atomicExch(flag, 1);
  } else {
    while (!__hip_atomic_load(flag, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT)) {}
    out[0] = data[0];
  }
}

// grid=2 block=1 finds=race out0=7 adds: __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
KERNEL(new_fence_is_a_builtin) {
  if (blockIdx.x == 0) {
    data[0] = 7;
    __hip_atomic_store(flag, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
  } else {
    while (!atomicAdd(flag, 0)) {}
    out[0] = data[0];
  }
}

// grid=2 block=1 finds=race out0=7 adds: __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
KERNEL(narrow_builtin_fence) {
  if (blockIdx.x == 0) {
    data[0] = 7;
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    atomicExch(flag, 1);
  } else {
    while (!__hip_atomic_load(flag, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT)) {}
    out[0] = data[0];
  }
}

#define WAIT_AND_MEET(...) __VA_ARGS__; __builtin_amdgcn_s_barrier(); __builtin_amdgcn_s_barrier()
#define SWAP() data[threadIdx.x] = 1; WAIT_AND_MEET(); out[threadIdx.x] = data[127 - threadIdx.x]

// grid=1 block=128 finds=race hints: put `__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup")` before the barrier
KERNEL(bare_barrier_deep_in_macros) {
  SWAP();
}
