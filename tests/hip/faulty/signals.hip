// Faulty flags, tickets and atomics. test_fixes.py reads the comment above each kernel.
#include "kernel.h"

// grid=2 block=1 finds=race out0=7 adds: __threadfence();
KERNEL(no_release) {
  if (blockIdx.x == 0) {
    data[0] = 7;
    atomicExch(flag, 1);
  } else {
    while (!atomicAdd(flag, 0)) {}
    __threadfence();
    out[0] = data[0];
  }
}

// grid=2 block=1 finds=race out0=7 adds: __threadfence(); atomicExch
KERNEL(narrow_fence_beside_another) {
  if (blockIdx.x == 0) {
    __threadfence_block(); data[0] = 7; __threadfence_block(); atomicExch(flag, 1);
  } else {
    while (!atomicAdd(flag, 0)) {}
    __threadfence();
    out[0] = data[0];
  }
}

// grid=2 block=1 finds=race out0=7 adds: __hip_atomic_load(flag, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT)
KERNEL(relaxed_load) {
  if (blockIdx.x == 0) {
    data[0] = 7;
    __hip_atomic_store(flag, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
  } else {
    while (!__hip_atomic_load(flag, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)) {}
    out[0] = data[0];
  }
}

// grid=2 block=1 finds=race out0=7 adds: __ATOMIC_RELEASE,
KERNEL(arguments_on_other_lines) {
  if (blockIdx.x == 0) {
    data[0] = 7;
    __hip_atomic_store(flag, 1,
                       __ATOMIC_RELAXED,  // The flag.
                       __HIP_MEMORY_SCOPE_AGENT);
  } else {
    while (!__hip_atomic_load(flag, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT)) {}
    out[0] = data[0];
  }
}

// grid=2 block=1 finds=race out0=7 adds: (flag + 1, __ATOMIC_RELAXED) + __atomic_load_n(flag, __ATOMIC_ACQUIRE)
KERNEL(second_load_of_a_line) {
  if (blockIdx.x == 0) {
    data[0] = 7;
    __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
  } else {
    while (/* é */ __atomic_load_n(flag + 1, __ATOMIC_RELAXED) + __atomic_load_n(flag, __ATOMIC_RELAXED) == 0) {}
    out[0] = data[0];
  }
}

// grid=4 block=1 finds=race out0=4 adds: __HIP_MEMORY_SCOPE_AGENT
KERNEL(counter_for_a_workgroup) { __hip_atomic_fetch_add(out, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP); }

// grid=1 block=128 finds=race out0=128 adds: __MEMORY_SCOPE_WRKGRP
KERNEL(counter_for_a_wave) {
  __scoped_atomic_fetch_add(out, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_WVFRNT);
}

constexpr int kCounterScope = __HIP_MEMORY_SCOPE_WORKGROUP;

// grid=4 block=1 finds=race out0=4 adds: kCounterScope = __HIP_MEMORY_SCOPE_AGENT;
KERNEL(scope_in_a_constant) {
  __hip_atomic_fetch_add(out, 1, __ATOMIC_RELAXED, kCounterScope);
}

// grid=2 block=1 finds=race out0=7 adds: __scoped_atomic_thread_fence(__ATOMIC_RELEASE, __MEMORY_SCOPE_DEVICE)
KERNEL(narrow_scoped_fence) {
  if (blockIdx.x == 0) {
    data[0] = 7;
    __scoped_atomic_thread_fence(__ATOMIC_RELEASE, __MEMORY_SCOPE_WRKGRP);
    __scoped_atomic_store_n(flag, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
  } else {
    while (!__scoped_atomic_load_n(flag, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_DEVICE)) {}
    out[0] = data[0];
  }
}

// grid=4 block=1 finds=race out0=4 adds: __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE
KERNEL(relaxed_swap_in_a_lock) {
  int seen = 0;
  while (!__hip_atomic_compare_exchange_strong(flag, &seen, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT))
    seen = 0;
  out[0] += 1;
  __hip_atomic_store(flag, 0, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
}

struct Mailbox { int is_full, word; };

// grid=2 block=1 finds=race out0=7 adds: __hip_atomic_load(&box->is_full, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT)
KERNEL(plain_flag) {
  Mailbox* box = (Mailbox*)data;
  if (blockIdx.x == 0) {
    box->word = 7; box->is_full = 1;
  } else {
    while (!box->is_full) {}
    out[0] = box->word;
  }
}

// grid=2 block=1 finds=race out0=7 adds: __threadfence();
KERNEL(volatile_flag) {
  volatile int* ready = flag;
  if (blockIdx.x == 0) {
    data[0] = 7;
    *ready = 1;
  } else {
    while (!*ready) {}
    out[0] = data[0];
  }
}

// grid=2 block=128 finds=race out0=256 adds: data[id] += 2; atomicAdd(&out[0], 1);
KERNEL(plain_counter) {
  int id = blockIdx.x * blockDim.x + threadIdx.x;
  data[id] += 2; out[0] += 1;
}

// grid=1 block=128 finds=race out0=-128 adds: atomicSub(out, 1)
KERNEL(plain_counter_in_a_block) {
  (*out)--;
}

// grid=4 block=64 finds=race out0=10 adds: __threadfence();
KERNEL(last_block) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    data[blockIdx.x] = blockIdx.x + 1;
    __threadfence();
    is_last = atomicInc((unsigned*)flag, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last && threadIdx.x < gridDim.x) atomicAdd(out, data[threadIdx.x]);
}

// grid=2 block=128 finds=race out0=127 adds: __syncthreads();
KERNEL(signal_before_the_block_is_done) {
  if (blockIdx.x == 0) {
    data[threadIdx.x] = threadIdx.x;
    __threadfence();
    if (threadIdx.x == 0) atomicExch(flag, 1);
  } else if (threadIdx.x == 0) {
    while (!atomicAdd(flag, 0)) {}
    __threadfence();
    out[0] = data[127];
  }
}

__device__ int peek(int* word, int order) { return __hip_atomic_load(word, order, __HIP_MEMORY_SCOPE_AGENT); }

// grid=2 block=1 finds=race out0=7 adds: __threadfence();
KERNEL(order_in_a_parameter) {
  if (blockIdx.x == 0) {
    data[0] = 7;
    __hip_atomic_store(flag, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
  } else {
    do {
      __builtin_amdgcn_s_sleep(1);
    } while (!peek(flag, __ATOMIC_RELAXED));
    out[0] = data[0];
  }
}

// grid=1 block=128 finds=race out0=8128 adds: __syncthreads();
KERNEL(tree_sum) {
  __shared__ int sums[128];
  sums[threadIdx.x] = threadIdx.x;
  __syncthreads();
  for (int step = 1; step < 128; step *= 2) {
    if (threadIdx.x % (2 * step) == 0)
      sums[threadIdx.x] +=
          sums[threadIdx.x + step];
  }
  if (threadIdx.x == 0) out[0] = sums[0];
}

// grid=1 block=128 finds=race out0=1 adds: __syncwarp();
KERNEL(exchange_in_part_of_a_wave) {
  __shared__ int tile[128];
  if (threadIdx.x < 40 + data[0]) {
    tile[threadIdx.x] = threadIdx.x;
    out[threadIdx.x] = tile[threadIdx.x ^ 1];
  }
}

// grid=1 block=64 finds=race out0=8128 adds: __syncwarp();
KERNEL(unrolled_sum_in_a_wave) {
  __shared__ int sums[128];
  int me = threadIdx.x;
  sums[me] = me, sums[me + 64] = me + 64;
  __syncthreads();
  sums[me] += sums[me + 64];
  sums[me] += sums[me + 32];
  sums[me] += sums[me + 16];
  sums[me] += sums[me + 8];
  sums[me] += sums[me + 4];
  sums[me] += sums[me + 2];
  sums[me] += sums[me + 1];
  if (me == 0) out[0] = sums[0];
}

// The host has no `atomicAdd`.
__host__ __device__ void count(int* total) {
  *total += 1;
}

// grid=2 block=1 finds=race hints: update it with an atomic
KERNEL(update_that_the_host_makes_too) {
  count(out);
}

template <typename T>
__device__ T relaxed_atomic_add(T* word, T amount) {
  T old = atomicAdd(word, amount);
  return old;
}

// The fence belongs in the kernel, since the wrapper serves other callers too.
// grid=4 block=1 finds=race out0=10 adds:     __threadfence();
KERNEL(ticket_through_a_wrapper) {
  data[blockIdx.x] = blockIdx.x + 1;
  __threadfence();
  if (relaxed_atomic_add(flag, 1) == 3) {
    out[0] = data[0] + data[1] + data[2] + data[3];
  }
}
