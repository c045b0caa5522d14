// Faults between blocks, in classic CUDA C++. Each kernel is right with -DFIXED.
#include <cassert>

#define KERNEL(name) extern "C" __global__ void name(int* data, int* flags, int* out)

// grid=6 block=64 finds=race out0=384 mended
KERNEL(increment_ticket) {
  __shared__ bool last;
  __shared__ int sum;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, 1);
  __syncthreads();
  if (threadIdx.x == 0) {
    data[blockIdx.x] = sum;
    __threadfence();
    last = atomicInc((unsigned*)flags, gridDim.x - 1) == gridDim.x - 1;
#ifdef FIXED
    __threadfence();
#endif
  }
  __syncthreads();
  if (last && threadIdx.x < gridDim.x) atomicAdd(out, data[threadIdx.x]);
}

// grid=6 block=32 finds=race out0=21 mended
KERNEL(cache_hint_is_no_acquire) {
  if (threadIdx.x) return;
  __stcg(data + blockIdx.x, blockIdx.x + 1);
  __threadfence();
  if (atomicAdd(flags, 1) == gridDim.x - 1) {
#ifdef FIXED
    __threadfence();
#endif
    int sum = 0;
    for (int b = 0; b < gridDim.x; b++) sum += __ldcg(data + b);
    out[0] = sum;
  }
}

// grid=6 block=32 finds=race out0=21
KERNEL(read_only_path_on_written_data) {
  if (threadIdx.x) return;
  data[blockIdx.x] = blockIdx.x + 1;
  __threadfence();
  if (atomicAdd(flags, 1) != gridDim.x - 1) return;
  __threadfence();
  int sum = 0;
#ifdef FIXED
  for (int b = 0; b < gridDim.x; b++) sum += data[b];
#else
  for (int b = 0; b < gridDim.x; b++) sum += __ldg(data + b);
#endif
  out[0] = sum;
}

// grid=4 block=64 finds=race out0=256 mended
KERNEL(fence_before_the_barrier) {
  __shared__ bool last;
  data[blockIdx.x * 64 + threadIdx.x] = 1;
#ifdef FIXED
  __threadfence();
#else
  if (threadIdx.x == 0) __threadfence();
#endif
  __syncthreads();
  if (threadIdx.x == 0) last = atomicAdd(flags, 1) == gridDim.x - 1;
  __syncthreads();
  if (!last) return;
  __threadfence();
  int sum = 0;
  for (int b = 0; b < gridDim.x; b++) sum += data[b * 64 + threadIdx.x];
  atomicAdd(out, sum);
}

// grid=200 block=256 finds=race out0=51200 mended
KERNEL(large_last_block) {
  __shared__ int partial[8];
  __shared__ bool last;
  int v = __reduce_add_sync(~0u, 1);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = v;
  __syncthreads();
  if (threadIdx.x < 8) data[blockIdx.x * 8 + threadIdx.x] = partial[threadIdx.x];
#ifdef FIXED
  __syncwarp();
#endif
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicAdd(flags, 1) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (last) for (int i = threadIdx.x; i < gridDim.x * 8; i += 256) atomicAdd(out, data[i]);
}

// grid=2 block=8 finds=race out0=16 mended
KERNEL(tree_climb) {
  int node = 16 + blockIdx.x * 8 + threadIdx.x;
  data[node] = 1;
  while (node > 1) {
    node /= 2;
#ifdef FIXED
    __threadfence();
#endif
    if (atomicAdd(flags + node, 1) == 0) return;
#ifdef FIXED
    __threadfence();
#endif
    data[node] = data[2 * node] + data[2 * node + 1];
  }
  out[0] = data[1];
}

// grid=4 block=64 finds=race out0=8 mended
KERNEL(ticket_lock) {
  if (threadIdx.x % 32) return;
  int ticket = atomicAdd(flags, 1);
  while (*(volatile int*)(flags + 1) != ticket) __nanosleep(20);
#ifdef FIXED
  __threadfence();
#endif
  out[0]++;
  __threadfence();
  atomicAdd(flags + 1, 1);
}

__device__ __noinline__ void lock(int* word) {
  while (atomicCAS(word, 0, 1) != 0) {
  }
  __threadfence();
}

__device__ __noinline__ void unlock(int* word) {
#ifdef FIXED
  __threadfence();
  atomicExch(word, 0);
#else
  atomicExch(word, 0);
  __threadfence();
#endif
}

// grid=2 block=32 finds=race out0=64 mended
KERNEL(fence_after_unlock) {
  lock(flags);
  out[0] = out[0] + 1;
  unlock(flags);
}

// grid=4 block=32 finds=race out0=4 mended
KERNEL(plain_unlock) {
  if (threadIdx.x) return;
  while (atomicCAS(flags, 0, 1)) {}
  __threadfence();
  out[0]++;
  __threadfence();
#ifdef FIXED
  atomicExch(flags, 0);
#else
  flags[0] = 0;
#endif
}

// grid=4 block=32 finds=race out0=4 mended
KERNEL(lock_taken_at_block_scope) {
  if (threadIdx.x == 0) {
#ifdef FIXED
    while (atomicCAS(flags, 0, 1)) {}
#else
    while (atomicCAS_block(flags, 0, 1)) {}
#endif
    __threadfence();
    out[0]++;
    __threadfence();
    atomicExch(flags, 0);
  }
}

// grid=4 block=128 finds=race out0=4 mended
KERNEL(block_lock_released_by_early_leader) {
  if (threadIdx.x == 0) {
    while (atomicCAS(flags, 0, 1)) {}
    __threadfence();
  }
  __syncthreads();
  out[threadIdx.x] += 1;
#ifdef FIXED
  __syncthreads();
#endif
  if (threadIdx.x == 0) {
    __threadfence();
    atomicExch(flags, 0);
  }
}

// grid=4 block=128 finds=race out0=4 mended
KERNEL(followers_do_not_wait_for_the_turn) {
  if (threadIdx.x == 0) {
    while (*(volatile int*)flags != blockIdx.x) {}
    __threadfence();
  }
#ifdef FIXED
  __syncthreads();
#else
  __syncwarp();
#endif
  out[threadIdx.x] += 1;
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    *(volatile int*)flags = blockIdx.x + 1;
  }
}

// grid=8 block=32 finds=race out0=36 mended
KERNEL(look_back_scan) {
  if (threadIdx.x) return;
  volatile int* status = flags;
  int *aggregate = data, *inclusive = data + 64, tile = blockIdx.x, before = 0;
  aggregate[tile] = tile + 1;
  __threadfence();
  status[tile] = 1;
  for (int other = tile - 1; other >= 0; other--) {
    int state;
    do {
      state = status[other];
    } while (state == 0);
    __threadfence();
    before += state == 2 ? inclusive[other] : aggregate[other];
    if (state == 2) break;
  }
  inclusive[tile] = before + tile + 1;
#ifdef FIXED
  __threadfence();
#endif
  status[tile] = 2;
  out[gridDim.x - 1 - tile] = before + tile + 1;
}

// grid=3 block=32 finds=race out0=7 mended
KERNEL(relay_without_fence) {
  volatile int* stage = flags;
  if (threadIdx.x) return;
  if (blockIdx.x == 2) {
    data[0] = 7;
    __threadfence();
    stage[0] = 1;
  } else if (blockIdx.x == 1) {
    while (!stage[0]) {}
#ifdef FIXED
    __threadfence();
#endif
    stage[32] = 1;
  } else {
    while (!stage[32]) {}
    __threadfence();
    out[0] = data[0];
  }
}

// grid=2 block=1 finds=race out0=36 mended
KERNEL(ring_slot_freed_early) {
  volatile int *head = flags, *tail = flags + 32;
  int sum = 0;
  for (int i = 0; i < 8; i++) {
    if (blockIdx.x == 0) {
      while (i - *tail >= 2) {}
      __threadfence();
      data[i % 2] = i + 1;
      __threadfence();
      *head = i + 1;
    } else {
      while (*head <= i) {}
      __threadfence();
      sum += data[i % 2];
#ifdef FIXED
      __threadfence();
#endif
      *tail = i + 1;
    }
  }
  if (blockIdx.x) out[0] = sum;
}

// grid=2 block=64 finds=race out0=8 mended
KERNEL(hash_value_after_key) {
  int key = threadIdx.x % 8 + 1, slot = key * 5 % 16;
  if (atomicCAS(flags + slot, 0, -1) == 0) {
    data[slot] = key + 7;
#ifdef FIXED
    __threadfence();
#else
    __threadfence_block();
#endif
    atomicExch(flags + slot, key);
  }
  while (atomicOr(flags + slot, 0) != key) {}
  __threadfence();
  out[blockIdx.x * 64 + threadIdx.x] = data[slot];
}

// grid=4 block=32 finds=race out0=9 mended
KERNEL(double_checked_initialisation) {
  volatile int* state = flags;
  if (*state != 2) {
    if (atomicCAS(flags, 0, 1) == 0) {
      data[0] = 9;
      __threadfence();
      *state = 2;
    }
    while (*state != 2) {}
#ifndef FIXED
    __threadfence();
#endif
  }
#ifdef FIXED
  __threadfence();
#endif
  out[blockIdx.x * 32 + threadIdx.x] = data[0];
}

// grid=2 block=32 finds=race out0=6 mended
KERNEL(stack_push_without_release) {
  if (threadIdx.x >= 3) return;
  if (blockIdx.x == 0) {
    int node = threadIdx.x + 1, top = atomicAdd(flags, 0), seen;
    data[64 + node] = node;
    do {
      data[node] = seen = top;
#ifdef FIXED
      __threadfence();
#endif
      top = atomicCAS(flags, seen, node);
    } while (top != seen);
  } else if (threadIdx.x == 0) {
    for (int sum = 0; sum < 6; out[0] = sum) {
      int node = atomicExch(flags, 0);
      __threadfence();
      for (; node; node = data[node]) sum += data[64 + node];
    }
  }
}

// grid=4 block=32 finds=race out0=5 mended
KERNEL(inline_ptx_block_scope) {
  if (threadIdx.x) return;
  if (blockIdx.x == 0) {
    data[0] = 5;
    asm volatile("st.release.gpu.global.u32 [%0], 1;" ::"l"(flags) : "memory");
  } else {
    int ready;
    do {
#ifdef FIXED
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(ready) : "l"(flags) : "memory");
#else
      asm volatile("ld.acquire.cta.global.u32 %0, [%1];" : "=r"(ready) : "l"(flags) : "memory");
#endif
    } while (!ready);
    out[blockIdx.x - 1] = data[0];
  }
}

// grid=2 block=1 finds=assert out0=1 mended
KERNEL(sequence_lock) {
  volatile int *version = flags, *pair = data;
  if (blockIdx.x == 0) {
    for (int i = 1; i <= 2; i++) {
      *version = 2 * i - 1;
      __threadfence();
      pair[0] = i;
      pair[1] = -i;
      __threadfence();
      *version = 2 * i;
    }
  } else {
    int before, a, b;
    do {
      before = *version;
      __threadfence();
      a = pair[0];
      b = pair[1];
#ifdef FIXED
      __threadfence();
#endif
    } while (before % 2 || before != *version);
    assert(a == -b);
    out[0] = 1;
  }
}

// grid=2 block=1 finds=race out0=2 mended
KERNEL(peterson) {
  volatile int *wants = flags, *turn = flags + 32;
  int me = blockIdx.x, other = 1 - me;
  wants[me] = 1;
  __threadfence();
  *turn = other;
#ifdef FIXED
  __threadfence();
#endif
  while (wants[other] && *turn == other) {}
  __threadfence();
  out[0] += 1;
  __threadfence();
  wants[me] = 0;
}

// grid=2 block=1 finds=assert out0=1 mended
KERNEL(store_buffering) {
  volatile int* wants = flags;
  wants[blockIdx.x * 32] = 1;
#ifdef FIXED
  __threadfence();
#else
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
#endif
  if (!wants[32 - blockIdx.x * 32]) assert(atomicAdd(data, 1) == 0);
  if (blockIdx.x == 0) out[0] = 1;
}

// grid=2 block=1 finds=assert out0=1 mended
KERNEL(atomic_message_without_fences) {
  if (blockIdx.x == 0) {
    atomicExch(data, 5);
#ifdef FIXED
    __threadfence();
#endif
    atomicExch(flags, 1);
  } else {
    while (!atomicAdd(flags, 0)) {}
#ifdef FIXED
    __threadfence();
#endif
    assert(atomicAdd(data, 0) == 5);
    out[0] = 1;
  }
}

// grid=2 block=1 finds=assert out0=7
KERNEL(vector_flag) {
  if (blockIdx.x == 0) {
#ifdef FIXED
    *(volatile long long*)data = 7ll << 32 | 1;
#else
    asm volatile("st.volatile.global.v2.u32 [%0], {%1, %2};" ::"l"(data), "r"(1), "r"(7));
#endif
  } else {
    int ready, value;
    do {
#ifdef FIXED
      long long both = *(volatile long long*)data;
      ready = (int)both, value = both >> 32;
#else
      ready = ((volatile int*)data)[0];
      value = ((volatile int*)data)[1];
#endif
    } while (!ready);
    assert(value == 7);
    out[0] = value;
  }
}

// grid=2 block=32 finds=race out0=5
KERNEL(plain_flag_polled) {
  if (threadIdx.x) return;
  if (blockIdx.x == 1) {
    data[0] = 5;
    __threadfence();
    atomicExch(flags, 1);
  } else {
#ifdef FIXED
    while (atomicAdd(flags, 0) == 0) {}
#else
    while (flags[0] == 0) {}
#endif
    __threadfence();
    out[0] = data[0];
  }
}

// grid=4 block=32 finds=race out0=128
KERNEL(float_maximum_by_cas) {
  int v = blockIdx.x * 32 + threadIdx.x + 1;
#ifdef FIXED
  int old = *(volatile int*)out, assumed;
#else
  int old = *out, assumed;
#endif
  do {
    assumed = old;
    old = atomicCAS(out, assumed, max(v, assumed));
  } while (old != assumed);
}

// grid=8 block=32 finds=race out0=256
KERNEL(first_block_clears_the_sum) {
#ifndef FIXED
  if (blockIdx.x == 0 && threadIdx.x == 0) out[0] = 0;
#endif
  __syncthreads();
  atomicAdd(out, 1);
}

// grid=64 block=32 resident=8 finds=hang out0=64
KERNEL(chain_waits_on_later_block) {
  if (threadIdx.x) return;
  auto* words = (volatile unsigned long long*)flags;
#ifdef FIXED
  int tile = atomicAdd(data, 1);
#else
  int tile = gridDim.x - 1 - blockIdx.x;
#endif
  unsigned long long word = 1ull << 32;
  if (tile) while (!((word = words[tile - 1]) >> 32)) {}
  words[tile] = word + 1;
  if (tile == gridDim.x - 1) out[0] = (int)word + 1;
}

__device__ void grid_barrier(int* arrived, volatile int* generation) {
  __syncthreads();
  if (threadIdx.x == 0) {
    int seen = *generation;
    __threadfence();
    if (atomicAdd(arrived, 1) == gridDim.x - 1) {
#ifdef FIXED
      atomicExch(arrived, 0);
      __threadfence();
      *generation = seen + 1;
#else
      __threadfence();
      *generation = seen + 1;
      atomicExch(arrived, 0);
#endif
    }
    while (*generation == seen) {}
    __threadfence();
  }
  __syncthreads();
}

// grid=3 block=32 finds=hang out0=3
KERNEL(barrier_reset_after_release) {
  for (int round = 0; round < 3; round++) {
    if (blockIdx.x == round && threadIdx.x == 0) out[0]++;
    grid_barrier(flags, flags + 32);
  }
}

// grid=4 block=32 finds=hang out0=1
KERNEL(counter_compared_for_equality) {
  for (int round = 1; round <= 3; round++) {
    __syncthreads();
    if (threadIdx.x == 0) {
      atomicAdd(flags, 1);
#ifdef FIXED
      while (atomicAdd(flags, 0) < round * gridDim.x) {}
#else
      while (atomicAdd(flags, 0) != round * gridDim.x) {}
#endif
    }
    __syncthreads();
  }
  if (blockIdx.x + threadIdx.x == 0) out[0] = 1;
}

// grid=2 block=32 finds=hang out0=1 mended
KERNEL(lost_wakeup) {
  if (threadIdx.x) return;
  volatile int *work = flags, *asleep = flags + 32;
  if (blockIdx.x == 0) {
    *asleep = 1;
#ifdef FIXED
    __threadfence();
#endif
    if (!*work) while (*asleep) {}
    out[0] = 1;
  } else {
    *work = 1;
    __threadfence();
    if (*asleep) *asleep = 0;
  }
}

// grid=2 block=1 finds=hang out0=2
KERNEL(locks_in_opposite_orders) {
#ifdef FIXED
  int first = 0;
#else
  int first = blockIdx.x;
#endif
  while (atomicCAS(flags + first, 0, 1)) {}
  while (atomicCAS(flags + 1 - first, 0, 1)) {}
  __threadfence();
  out[0]++;
  __threadfence();
  atomicExch(flags, 0);
  atomicExch(flags + 1, 0);
}

struct Lock {
  int* word;
  __device__ Lock(int* word) : word(word) {
    while (atomicCAS(word, 0, 1) != 0)
      ;
#ifdef FIXED
    __threadfence();
#endif
  }
  __device__ ~Lock() {
#ifdef FIXED
    __threadfence();
#endif
    atomicExch(word, 0);
  }
};

// grid=4 block=32 finds=race out0=4 mended
KERNEL(guard_object) {
  if (threadIdx.x == 0) {
    Lock guard(flags);
    out[0]++;
  }
}

#define SIGNAL(p) atomicExch(p, 1)
#define AWAIT(p) do { } while (atomicAdd(p, 0) == 0)

// grid=2 block=32 finds=race out0=5 mended
KERNEL(through_macros) {
  if (threadIdx.x != 0) return;
  switch (blockIdx.x) {
    case 0:
      AWAIT(flags);
#ifdef FIXED
      __threadfence();
#endif
      out[0] = data[0];
      break;
    default:
      data[0] = 5;
#ifdef FIXED
      __threadfence();
#endif
      SIGNAL(flags);
  }
}

__device__ bool is_last(int* ticket) { return atomicAdd(ticket, 1) == gridDim.x - 1; }

// grid=4 block=32 finds=race out0=10 mended
KERNEL(one_line_helper) {
  if (threadIdx.x) return;
  data[blockIdx.x] =
      blockIdx.x +
      1;
#ifdef FIXED
  __threadfence();
#endif
  if (is_last(flags))
  {
#ifdef FIXED
    __threadfence();
#endif
    out[0] = data[0] + data[1] +
             data[2] + data[3];
  }
}

// grid=4 block=64 finds=race out0=4 mended
KERNEL(short_circuit_ticket) {
  if (threadIdx.x == 0) data[blockIdx.x] = 1;
#ifdef FIXED
  __threadfence();
#endif
  if (threadIdx.x == 0 && atomicAdd(flags, 1) == gridDim.x - 1) {
    __threadfence();
    for (int b = 0; b < 4; ++b) out[0] += data[b];
  }
}
