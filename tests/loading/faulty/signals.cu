// Faults around data that is volatile or atomic, and so never races in PTX's sense. Each is right with -DFIXED.
#define KERNEL(name) extern "C" __global__ void name(int* data, int* flags, int* out)

#ifdef FIXED
#define FENCE() __threadfence()
#else
#define FENCE()
#endif

// grid=6 block=64 finds=race out0=21 mended
KERNEL(last_block_of_the_guide) {
  __shared__ bool last;
  volatile int* partial = data;
  if (threadIdx.x == 0) {
    partial[blockIdx.x] = blockIdx.x + 1;
    FENCE();
    last = atomicInc((unsigned*)flags, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (last && threadIdx.x < gridDim.x) atomicAdd(out, partial[threadIdx.x]);
}

// grid=6 block=32 finds=race out0=5 mended
KERNEL(last_block_branches_on_zeros) {
  if (threadIdx.x) return;
  volatile int* partial = data;
  partial[blockIdx.x] = out[1 + blockIdx.x];
  FENCE();
  if (atomicAdd(flags, 1) != gridDim.x - 1) return;
  int b = 0;
  while (b < gridDim.x - 1 && !partial[b]) b++;
  out[0] = b;
}

// grid=8 block=64 finds=race out0=512 mended
KERNEL(total_collected_by_exchange) {
  atomicAdd(data, 1);
  __syncthreads();
  if (threadIdx.x) return;
  FENCE();
  if (atomicInc((unsigned*)flags, gridDim.x - 1) != gridDim.x - 1) return;
  FENCE();
  out[0] = atomicExch(data, 0);
}

// grid=4 block=32 finds=race out0=128 mended
KERNEL(total_of_floats) {
  atomicAdd((float*)data, 1.0f);
  __syncthreads();
  if (threadIdx.x) return;
  FENCE();
  if (atomicAdd(flags, 1) != gridDim.x - 1) return;
  __shared__ float total;
  total = 0;
  atomicAdd(&total, *(volatile float*)data / 1.5f);
  out[0] = total * 1.5f + 0.5f;
}

// grid=4 block=32 finds=race out0=4 mended
KERNEL(total_read_by_adding_zero) {
  if (threadIdx.x) return;
  atomicAdd(data, 1);
  __threadfence();
  if (atomicAdd(flags, 1) != gridDim.x - 1) return;
  FENCE();
  out[0] = atomicAdd(data, 0);
}

// grid=4 block=32 finds=race out0=4 mended
KERNEL(lock_around_volatile_data) {
  if (threadIdx.x) return;
  while (atomicCAS(flags, 0, 1)) {}
  *(volatile int*)out += 1;
  FENCE();
  atomicExch(flags, 0);
}

// grid=2 block=1 finds=race out0=7 mended
KERNEL(volatile_message_with_block_fence) {
  volatile int *message = data, *ready = flags;
  if (blockIdx.x == 1) {
    *message = 7;
#ifdef FIXED
    __threadfence();
#else
    __threadfence_block();
#endif
    *ready = 1;
  } else {
    while (!*ready) {}
    __threadfence();
    out[0] = *message;
  }
}

// grid=2 block=1 finds=race out0=0 mended
KERNEL(message_test_fenced_on_one_side) {
  volatile int *message = data, *ready = flags;
  if (blockIdx.x == 0) {
    *message = 1;
    __threadfence();
    *ready = 1;
  } else {
    int flag = *ready;
    FENCE();
    out[2] = *message;
    out[1] = flag;
  }
}

// grid=2 block=1 finds=race out0=0 mended
KERNEL(message_test_that_counts_its_failures) {
  volatile int *message = data, *ready = flags;
  if (blockIdx.x == 0) {
    *message = 1;
    FENCE();
    *ready = 1;
  } else {
    int flag = *ready;
    FENCE();
    int seen = *message;
    if (flag > seen) atomicAdd(out, 1);
  }
}

// grid=4 block=8 finds=race out0=32 mended
KERNEL(maximum_by_compare_and_swap) {
  int old = *(volatile int*)data, seen, mine = blockIdx.x * 8 + threadIdx.x + 1;
  do {
    seen = old;
    old = atomicCAS(data, seen, max(seen, mine));
  } while (old != seen);
  FENCE();
  if (atomicAdd(flags, 1) != 31) return;
  out[0] = *(volatile int*)data;
}

// grid=4 block=32 finds=race out0=10 mended
KERNEL(ticket_passed_on_by_a_shuffle) {
  volatile int* partial = data;
  int ticket = 0;
  if (threadIdx.x == 0) {
    partial[blockIdx.x] = blockIdx.x + 1;
    FENCE();
    ticket = atomicAdd(flags, 1);
  }
  if (__shfl_sync(~0u, ticket, 0) != gridDim.x - 1) return;
  if (threadIdx.x < gridDim.x) atomicAdd(out, partial[threadIdx.x]);
}

// grid=2 block=32 finds=race out0=7 mended
KERNEL(flag_passed_on_by_a_vote) {
  volatile int *message = data, *ready = flags;
  if (blockIdx.x == 0) {
    if (threadIdx.x) return;
    *message = 7;
    FENCE();
    *ready = 1;
  } else {
    while (!__any_sync(~0u, threadIdx.x == 0 && *ready)) {}
    if (threadIdx.x == 9) out[0] = *message;
  }
}

// grid=4 block=64 finds=race out0=10 mended
KERNEL(ticket_kept_in_global_memory) {
  volatile int* partial = data;
  if (threadIdx.x == 0) {
    partial[blockIdx.x] = blockIdx.x + 1;
    FENCE();
    out[1 + blockIdx.x] = atomicAdd(flags, 1);
  }
  __syncthreads();
  if (out[1 + blockIdx.x] == gridDim.x - 1 && threadIdx.x < gridDim.x) atomicAdd(out, partial[threadIdx.x]);
}

// grid=2 block=1 finds=race out0=0 mended
KERNEL(unlock_after_only_reading) {
  volatile int* pair = data;
  while (atomicCAS(flags, 0, 1)) {}
  __threadfence();
  if (blockIdx.x == 0) {
    out[0] = pair[0] + pair[1];
    FENCE();
    atomicExch(flags, 0);
  } else {
    pair[0] = 1, pair[1] = -1;
    __threadfence();
    *(volatile int*)flags = 0;
  }
}

// grid=2 block=1 finds=race out0=2 mended
KERNEL(two_stores_behind_a_signal) {
  volatile int *result = out, *ready = flags;
  if (blockIdx.x == 0) {
    *result = 1;
    FENCE();
    *ready = 1;
  } else {
    while (!*ready) {}
    *result = 2;
  }
}

// grid=5 block=1 finds=race out0=4 mended
KERNEL(total_that_a_monitor_polls) {
  volatile int* total = data;
  if (blockIdx.x == 4) {
    while (*total < 2) {}
    return;
  }
  atomicAdd(data, 1);
  FENCE();
  if (atomicAdd(flags, 1) == 3) out[0] = *total;
}

// grid=4 block=1 finds=race out0=4 mended
KERNEL(maximum_read_again_under_a_lock) {
  volatile int* best = out;
  int mine = blockIdx.x + 1;
  if (mine <= *best) return;
  while (atomicCAS(flags, 0, 1)) {}
  __threadfence();
  if (mine > *best) *best = mine;
  FENCE();
  atomicExch(flags, 0);
}

// grid=4 block=1 finds=race out0=4 mended
KERNEL(maximum_read_by_adding_zero_under_a_lock) {
  volatile int* best = out;
  int mine = blockIdx.x + 1;
  if (mine <= *best) return;
  while (atomicCAS(flags, 0, 1)) {}
  __threadfence();
  if (mine > atomicAdd(out, 0)) *best = mine;
  FENCE();
  atomicExch(flags, 0);
}

// grid=1 block=64 finds=race out0=0 mended
KERNEL(one_flag_is_raised_before_another_falls) {
  volatile int *row = data, *column = flags;
  if (threadIdx.x == 0) *column = 1;
  __syncthreads();
  if (threadIdx.x == 1) out[1] = *row ? 5 : out[2];
  if (threadIdx.x == 2) {
    *row = 1;
    FENCE();
    *column = 0;
  }
  if (threadIdx.x == 40 && !*column && !*row) out[0] = 1;
}

// grid=4 block=2 finds=race out0=8 mended
KERNEL(node_linked_into_a_sorted_list) {
  volatile int* next = data;
  int node = 1 + (blockIdx.x * 2 + threadIdx.x) * 3 % 8;
  for (int before = 0;;) {
    int after = next[before];
    if (after && after < node) {
      before = after;
      continue;
    }
    next[node] = after;
    FENCE();
    if (atomicCAS(data + before, after, node) == after) break;
  }
  atomicAdd(out, 1);
}

// grid=4 block=2 finds=race out0=8 mended
KERNEL(leaf_of_a_trie_split_under_a_lock) {
  volatile int* child = data;  // A key is negative, a cell is its first slot, and 1 is a lock.
  int key = blockIdx.x * 2 + threadIdx.x;
  for (int cell = 0, bit = 0;;) {
    int slot = cell + (key >> bit & 1), found = child[slot];
    if (found > 1) cell = found, bit++;
    if (found > 0 || atomicCAS(data + slot, found, found ? 1 : ~key) != found) continue;
    if (!found) break;
    int fresh = 2 + atomicAdd(flags, 2);
    child[fresh + (~found >> (bit + 1) & 1)] = found;
    FENCE();
    child[slot] = fresh;
  }
  atomicAdd(out, 1);
}

// grid=4 block=1 finds=race out0=9 mended
KERNEL(bound_set_up_behind_a_flag) {
  volatile int *best = out, *ready = flags;
  if (blockIdx.x == 0) {
    *best = 100;
    FENCE();
    *ready = 1;
  }
  while (!*ready) {}
  int cost = 12 - blockIdx.x;
  if (cost < *best) atomicMin(out, cost);
}

// grid=1 block=32 finds=race out0=2 mended
KERNEL(last_step_of_a_warps_sum_beside_a_fence) {
  __shared__ volatile int sums[32];
  int mine = sums[threadIdx.x] = 1;
#ifdef FIXED
  __syncwarp();
#endif
  if (threadIdx.x) return;
  mine += sums[1];
  sums[0] = mine;
  out[0] = sums[0];
  __threadfence();
  atomicAdd(flags, 1);
}

// grid=2 block=2 finds=race out0=2 mended
KERNEL(one_signal_for_a_near_and_a_far_reader) {
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    *data = 1;
    FENCE();
    atomicExch(flags, 1);
    return;
  }
  while (!atomicAdd(flags, 0)) {}
  __threadfence();
  if (blockIdx.x == 0) out[1] = *data;
  if (blockIdx.x == 1) atomicAdd(out, data[out[2]]);
}

// grid=2 block=2 finds=race out0=2 mended
KERNEL(near_and_far_readers_that_each_lack_an_acquire) {
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    *data = 1;
    FENCE();
    atomicExch(flags, 1);
  } else if (blockIdx.x == 0) {
    while (!atomicAdd(flags, 0)) {}
    FENCE();
    out[1] = *data;
  } else {
    while (atomicOr(flags, 0) != 1) {}
    FENCE();
    atomicAdd(out, data[out[2]]);
  }
}

// grid=2 block=1 finds=race out0=2 mended
KERNEL(narrow_store_whose_signal_is_not_acquired) {
  if (blockIdx.x == 0) {
    atomicExch(out, 1);
    __threadfence();
    atomicExch(flags, 1);
    return;
  }
  while (!atomicAdd(flags, 0)) {}
  FENCE();
  atomicExch_block(out, 2);
}

// grid=4 block=1 finds=race out0=4 mended
KERNEL(lock_that_is_taken_long_after_the_fault) {
  while (atomicCAS(flags, 0, 1)) {}
  __threadfence();
  *out += 1;
  FENCE();
  atomicExch(flags, 0);
  atomicAdd(data, 1);
  while (atomicAdd(data, 0) < gridDim.x) {}
#pragma unroll 1
  for (int round = 0; round < 20; round++) {
    __threadfence();
    out[1 + blockIdx.x] += atomicAdd(flags + 1 + round, 1);
  }
}

// grid=4 block=64 finds=race out0=256 mended
KERNEL(volatile_counter) {
  volatile int* counter = out;
#ifdef FIXED
  atomicAdd(out, 1);
#else
  *counter += 1;
#endif
}

// grid=1 block=64 finds=race out0=0 mended
KERNEL(volatile_exchange_of_zeros) {
  volatile int* slots = data;
  slots[threadIdx.x] = flags[threadIdx.x];
#ifdef FIXED
  __syncthreads();
#endif
  out[threadIdx.x] = slots[63 - threadIdx.x];
}

// grid=1 block=32 finds=race out0=0 mended
KERNEL(warp_maximum_of_zeros) {
  __shared__ volatile int best[48];
  int t = threadIdx.x, mine = best[t] = data[t];
  if (t < 16) best[t + 32] = 0;
  __syncwarp();
  for (int step = 16; step; step /= 2) {
    int other = best[t + step];
#ifdef FIXED
    __syncwarp();
#endif
    if (other >= mine) best[t] = mine = other;
#ifdef FIXED
    __syncwarp();
#endif
  }
  if (t == 0) out[0] = mine;
}

// grid=3 block=1 finds=race out0=7
KERNEL(input_overwritten_before_a_fallback_is_done_with_it) {
  if (blockIdx.x) {
    int sum = *data + 7;
    FENCE();
    atomicCAS(out, 0, sum);
    return;
  }
  atomicExch(out, *data + 7);
  __threadfence();
  *data = 100;
}
