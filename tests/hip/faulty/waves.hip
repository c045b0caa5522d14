// Kernels that assume 32 lanes, and locks within a wave. test_fixes.py reads the comment above each kernel.
#include "kernel.h"

#define WARP_SIZE 32
#define FULL_MASK 0xffffffffull

// grid=1 block=128 finds=race out0=43 adds: unsigned long long votes
KERNEL(ballot_in_32_bits) {
  bool keep = threadIdx.x % 3 == 0;
  int lane = threadIdx.x & 31;
  unsigned votes = __ballot(keep);
  int start = 0;
  if (lane == 0) start = atomicAdd(out, __popc(votes));
  start = __shfl(start, 0);
  if (keep) data[start + __popc(votes & ((1u << lane) - 1))] = threadIdx.x;
}

// grid=1 block=128 finds=lane out0=8128 adds: int offset = warpSize / 2;
KERNEL(reduction_from_16) {
  int sum = threadIdx.x;
  for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_down(sum, offset);
  if (threadIdx.x % warpSize == 0) atomicAdd(out, sum);
}

// grid=1 block=128 finds=lane out0=8128 adds: __shfl_down_sync(~0ull, sum, offset)
KERNEL(block_sum_from_cuda) {
  __shared__ int partial[128 / WARP_SIZE];
  int lane = threadIdx.x % WARP_SIZE, sum = threadIdx.x;
  for (int offset = WARP_SIZE / 2; offset > 0; offset /= 2) sum += __shfl_down_sync(FULL_MASK, sum, offset);
  if (lane == 0) partial[threadIdx.x / WARP_SIZE] = sum;
  __syncthreads();
  if (threadIdx.x == 0)
    for (int each = 0; each < blockDim.x / WARP_SIZE; each++) out[0] += partial[each];
}

// grid=1 block=128 finds=lane out0=8128 adds: if (warpSize > 32) sum += __shfl_xor_sync(~0ull, sum, 32);
KERNEL(unrolled_reduction) {
  int sum = threadIdx.x;
  sum += __shfl_xor_sync(0xffffffffull, sum, 16);
  sum += __shfl_xor_sync(0xffffffffull, sum, 8);
  sum += __shfl_xor_sync(0xffffffffull, sum, 4);
  sum += __shfl_xor_sync(0xffffffffull, sum, 2);
  sum += __shfl_xor_sync(0xffffffffull, sum, 1);
  if ((threadIdx.x & 0x1f) == 0) atomicAdd(out, sum);
}

// With `warpSize` this would be clean, and would fill half as many rows.
// grid=1 block=128 finds=lane hints: use `warpSize` in place of 32
KERNEL(row_for_each_warp) {
  int row = threadIdx.x >> 5, sum = threadIdx.x;
  for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_down_sync(FULL_MASK, sum, offset);
  if (threadIdx.x % 32 == 0) out[row] = sum;
}

// grid=1 block=128 finds=race out0=8128 adds: __syncthreads();
KERNEL(groups_of_32_on_purpose) {
  __shared__ int partial[4];
  int sum = threadIdx.x;
  for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_down(sum, offset, 32);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  if (threadIdx.x == 0) out[0] = partial[0] + partial[1] + partial[2] + partial[3];
}

__device__ bool try_lock(int* lock) {
  return !__hip_atomic_exchange(lock, 1, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT);
}

__device__ void lock(int* word) {
  while (!try_lock(word)) {}
}

__device__ void unlock(int* lock) { __hip_atomic_store(lock, 0, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT); }

// grid=1 block=8 finds=hang out0=8 adds: for (bool waiting = true; __any(waiting);) {
KERNEL(spin_lock) {
  while (!try_lock(flag)) __builtin_amdgcn_s_sleep(1);
  atomicAdd(data, 1);
  // The count is guarded.
  out[0] += 1;
  unlock(flag);
  data[1 + threadIdx.x] = 1;
}

// grid=1 block=8 finds=hang out0=8 adds: if (__lane_id() == __ffsll(turns) - 1) {
KERNEL(lock_in_a_helper) {
  lock(flag);
  out[0] += 1;
  unlock(flag);
}

// grid=1 block=8 finds=hang out0=8 adds: if (waiting && __atomic_load_n(flag + 1, __ATOMIC_ACQUIRE) == ticket) {
KERNEL(ticket_lock) {
  int ticket = atomicAdd(flag, 1);
  while (__atomic_load_n(flag + 1, __ATOMIC_ACQUIRE) != ticket);
  out[0] += 1;
  __atomic_store_n(flag + 1, ticket + 1, __ATOMIC_RELEASE);
}

// grid=1 block=8 finds=hang out0=8 adds: if (__lane_id() == __ffsll(turns) - 1) {
KERNEL(unlock_before_a_break) {
  while (true) {
    if (try_lock(flag)) {
      out[0] += 1;
      unlock(flag);
      break;
    }
  }
}

// grid=1 block=8 finds=hang out0=8 adds: while (__any(!is_done)) {
KERNEL(optimised_lock) {
  bool is_done = false;
  while (!is_done) {
    if (try_lock(flag)) {
      out[0] += 1;
      unlock(flag);
      is_done = true;
    }
  }
}

// grid=1 block=8 finds=hang hints: __any(waiting)
KERNEL(lock_from_cuda_with_no_fences) {
  while (atomicCAS(flag, 0, 1) != 0) {}
  out[0] += 1;
  atomicExch(flag, 0);
}

// A rewrite would hide `mine` from the last line, which would then use the outer one.
// grid=1 block=8 finds=hang hints: unlock inside a loop that ends on a vote
KERNEL(value_outlives_the_lock) {
  int mine = 0;
  {
    while (!try_lock(flag)) {}
    int mine = out[0]++;
    unlock(flag);
    data[threadIdx.x] = mine;
  }
}

// grid=1 block=8 finds=hang hints: put the awaited lane in another wave
KERNEL(wait_for_a_neighbour) {
  if (threadIdx.x < 7)
    while (!__atomic_load_n(flag + threadIdx.x + 1, __ATOMIC_ACQUIRE)) {}
  __atomic_store_n(flag + threadIdx.x, 1, __ATOMIC_RELEASE);
}

// clang 22 makes a switch of these tests, and its code for gfx942 runs the wait first.
// grid=1 block=8 finds=hang hints: have it write before the wait, with `__syncwarp()` between
KERNEL(optimised_signal_to_a_neighbour) {
  if (threadIdx.x == 0) __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
  if (threadIdx.x == 1)
    while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) {}
}

typedef unsigned Lanes;

// grid=1 block=64 finds=race hints: keep ballots in `unsigned long long`
KERNEL(ballot_behind_a_typedef) {
  Lanes votes = __ballot(true);
  out[threadIdx.x - __lane_id() + __popcll(votes & (1ull << __lane_id()) - 1)] = threadIdx.x;
}

// grid=1 block=64 finds=race out0=1 adds: __syncthreads();
KERNEL(block_of_one_wave) {
  data[threadIdx.x] = threadIdx.x;
  out[threadIdx.x] = data[threadIdx.x ^ 1];
}

// grid=1 block=64 finds=race out0=64 adds: __threadfence_block();
KERNEL(lock_with_a_vote_and_no_fences) {
  for (bool waiting = true; __any(waiting);) {
    if (waiting && atomicCAS(flag, 0, 1) == 0) {
      out[0] += 1;
      atomicExch(flag, 0);
      waiting = false;
    }
  }
}

// On these inputs, half as many words of votes would look the same.
// grid=1 block=128 finds=lane hints: use `warpSize` in place of 32
KERNEL(bit_array_of_zeros) {
  unsigned votes = __ballot_sync(FULL_MASK, data[threadIdx.x]);
  if (threadIdx.x % 32 == 0) out[threadIdx.x / 32] = votes;
  flag[threadIdx.x] = 1;
}

// On these inputs, it would not show that the rewrite counts each wave's sum twice.
// grid=1 block=128 finds=lane hints: use `warpSize` in place of 32
KERNEL(sum_of_zeros) {
  int sum = data[threadIdx.x];
  for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_xor_sync(FULL_MASK, sum, offset);
  if (__lane_id() == 0 || __lane_id() == 32) atomicAdd(out, sum);
}

// Either arm may run first, though two tests guard the one that skips the barrier.
// grid=1 block=2 finds=hang hints: put the awaited lane in another wave
KERNEL(signal_on_the_way_out) {
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    atomicExch(flag, 1);
    return;
  }
  while (!atomicAdd(flag, 0)) {}
  __syncthreads();
  out[0] = 1;
}

template <int Step, typename Body>
__device__ void halving(Body body) {
  if constexpr (Step) {
    body(Step);
    halving<Step / 2>(body);
  }
}

// grid=1 block=16 finds=race out0=120 adds:     __syncwarp();
KERNEL(steps_unrolled_by_a_template) {
  __shared__ int sums[16];
  sums[threadIdx.x] = threadIdx.x;
  __syncwarp();
  halving<8>([&](int step) {
    if (threadIdx.x < step)
      sums[threadIdx.x] += sums[threadIdx.x + step];
  });
  if (threadIdx.x == 0) out[0] = sums[0];
}
