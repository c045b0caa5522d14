// Faults among the threads of one block. Each kernel is right with -DFIXED.
#include <cassert>

#define KERNEL(name) extern "C" __global__ void name(int* data, int* flags, int* out)

// grid=1 block=32 finds=race out0=496 mended
KERNEL(warp_tree_without_syncwarp) {
  __shared__ int sums[32];
  int lane = threadIdx.x;
  sums[lane] = lane;
  __syncwarp();
  for (int step = 16; step > 0; step /= 2) {
    if (lane < step) sums[lane] += sums[lane + step];
#ifdef FIXED
    __syncwarp();
#endif
  }
  if (lane == 0) out[0] = sums[0];
}

// grid=1 block=64 finds=race out0=2016 rewritten
KERNEL(volatile_warp_tail) {
  __shared__ int sums[64];
  int t = threadIdx.x;
  sums[t] = t;
  __syncthreads();
  if (t < 32) {
    volatile int* v = sums;
#ifdef FIXED
    for (int step = 32; step > 0; step /= 2) {
      if (t < step) v[t] += v[t + step];
      __syncwarp();
    }
#else
    v[t] += v[t + 32];
    v[t] += v[t + 16];
    v[t] += v[t + 8];
    v[t] += v[t + 4];
    v[t] += v[t + 2];
    v[t] += v[t + 1];
#endif
    if (t == 0) out[0] = v[0];
  }
}

// grid=1 block=32 finds=race out0=496 rewritten
KERNEL(syncwarp_but_same_statement) {
  __shared__ int sums[64];
  int t = threadIdx.x;
  sums[t] = t;
  sums[t + 32] = 0;
  __syncwarp();
  for (int step = 16; step > 0; step /= 2) {
#ifdef FIXED
    int other = sums[t + step];
    __syncwarp();
    sums[t] += other;
#else
    sums[t] += sums[t + step];
#endif
    __syncwarp();
  }
  if (t == 0) out[0] = sums[0];
}

// grid=2,2 block=16,16 finds=race out0=0 mended
KERNEL(transpose_in_two_dimensions) {
  __shared__ int tile[16][17];
  int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
  tile[threadIdx.y][threadIdx.x] = data[y * 32 + x];
#ifdef FIXED
  __syncthreads();
#endif
  x = blockIdx.y * 16 + threadIdx.x;
  y = blockIdx.x * 16 + threadIdx.y;
  out[y * 32 + x] = tile[threadIdx.x][threadIdx.y];
}

// grid=1 block=8,8 finds=race out0=32 mended
KERNEL(tile_overwritten_next_round) {
  __shared__ int a[8][8], b[8][8];
  int x = threadIdx.x, y = threadIdx.y, sum = 0;
  for (int k = 0; k < 32; k += 8) {
    a[y][x] = data[y * 32 + k + x] + 1;
    b[y][x] = flags[(k + y) * 8 + x] + 1;
    __syncthreads();
    for (int i = 0; i < 8; i++) sum += a[y][i] * b[i][x];
#ifdef FIXED
    __syncthreads();
#endif
  }
  out[y * 8 + x] = sum;
}

// grid=1 block=128 finds=race out0=128 mended
KERNEL(double_buffer_not_swapped) {
  __shared__ int buffer[2][128];
  int t = threadIdx.x, from = 0;
  buffer[0][t] = 1;
  __syncthreads();
  for (int step = 1; step < blockDim.x; step *= 2) {
    buffer[1 - from][t] = buffer[from][t] + (t >= step ? buffer[from][t - step] : 0);
#ifdef FIXED
    __syncthreads();
#else
    __syncwarp();
#endif
    from = 1 - from;
  }
  out[127 - t] = buffer[from][t];
}

// grid=1 block=64 finds=race out0=41 mended
KERNEL(early_exit_then_warp_sync) {
  __shared__ int tile[64];
  if (threadIdx.x >= 42) return;
  tile[threadIdx.x] = threadIdx.x;
#ifdef FIXED
  __syncthreads();
#else
  __syncwarp();
#endif
  out[threadIdx.x] = tile[41 - threadIdx.x];
}

__device__ __noinline__ int block_sum(int v) {
  __shared__ int partial[32];
  for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
#ifdef FIXED
  __syncthreads();
#endif
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = v;
  __syncthreads();
  v = threadIdx.x % 32 < blockDim.x / 32 ? partial[threadIdx.x % 32] : 0;
  for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
  return v;
}

// grid=1 block=128 finds=race out0=16384 mended
KERNEL(helper_called_twice) {
  int mean = block_sum(data[threadIdx.x] + 1);
  int spread = block_sum(mean);
  if (threadIdx.x == 0) out[0] = spread;
}

// grid=2 block=128 finds=race out0=16 mended
KERNEL(histogram_not_cleared_first) {
  __shared__ int bins[16];
  if (threadIdx.x < 16) bins[threadIdx.x] = 0;
#ifdef FIXED
  __syncthreads();
#endif
  atomicAdd(&bins[(data[threadIdx.x] + threadIdx.x) % 16], 1);
  __syncthreads();
  if (threadIdx.x < 16) atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
}

// grid=1 block=64 finds=race out0=3 mended
KERNEL(loop_flag_cleared_early) {
  __shared__ int again;
  int rounds = 0;
  do {
#ifdef FIXED
    __syncthreads();
#endif
    if (threadIdx.x == 0) again = 0;
    __syncthreads();
    rounds++;
    if (threadIdx.x == 40 && rounds < 3) again = 1;
    __syncthreads();
  } while (again);
  out[threadIdx.x] = rounds;
}

// grid=2 block=64 finds=race out0=6 mended
KERNEL(work_queue_index_overwritten) {
  __shared__ int job;
  while (true) {
    if (threadIdx.x == 0) job = atomicAdd(flags, 1);
    __syncthreads();
    int mine = job;
#ifdef FIXED
    __syncthreads();
#endif
    if (mine >= 6) break;
    if (threadIdx.x == 33) atomicAdd(out, 1);
  }
}

// grid=1 block=64 finds=race out0=9 mended
KERNEL(named_barrier_buffer_reused) {
  __shared__ int slot[32];
  int lane = threadIdx.x % 32, sum = 0;
  for (int round = 0; round < 3; round++) {
    if (threadIdx.x < 32) {
      slot[lane] = round + 2;
      asm volatile("bar.sync 1, 64;" ::: "memory");
#ifdef FIXED
      asm volatile("bar.sync 2, 64;" ::: "memory");
#endif
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      sum += slot[lane];
#ifdef FIXED
      asm volatile("bar.arrive 2, 64;" ::: "memory");
#endif
    }
  }
  if (threadIdx.x == 32) out[0] = sum;
}

// grid=1 block=64 finds=race out0=64 mended
KERNEL(bits_set_without_atomics) {
  __shared__ unsigned bits[2];
  if (threadIdx.x < 2) bits[threadIdx.x] = 0;
  __syncthreads();
#ifdef FIXED
  atomicOr(&bits[threadIdx.x / 32], 1u << threadIdx.x % 32);
#else
  bits[threadIdx.x / 32] |= 1u << threadIdx.x % 32;
#endif
  __syncthreads();
  if (threadIdx.x == 0) out[0] = __popc(bits[0]) + __popc(bits[1]);
}

// grid=1 block=256 finds=race out0=256 mended
KERNEL(barrier_outside_the_loop) {
  __shared__ int sums[256];
  sums[threadIdx.x] = 1;
  __syncthreads();
#pragma unroll
  for (int step = 128; step > 0; step >>= 1) {
    if (threadIdx.x < step) {
      sums[threadIdx.x] += sums[threadIdx.x + step];
    }
#ifdef FIXED
    __syncthreads();
#endif
  }
  __syncthreads();
  if (threadIdx.x == 0) out[0] = sums[0];
}

// grid=1 block=64 finds=race out0=64 mended
KERNEL(shared_lock_without_fences) {
  __shared__ int held, count;
  if (threadIdx.x == 0) held = count = 0;
  __syncthreads();
  bool done = false;
  while (!done) {
    if (atomicCAS(&held, 0, 1) == 0) {
#ifdef FIXED
      __threadfence_block();
#endif
      count++;
#ifdef FIXED
      __threadfence_block();
#endif
      atomicExch(&held, 0);
      done = true;
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) out[0] = count;
}

// grid=1 block=32 finds=race out0=8 mended
KERNEL(match_is_no_barrier) {
  __shared__ int counts[4];
  unsigned peers = __match_any_sync(~0u, threadIdx.x % 4);
  if (threadIdx.x == __ffs(peers) - 1) counts[threadIdx.x % 4] = __popc(peers);
#ifdef FIXED
  __syncwarp(peers);
#else
  __ballot_sync(peers, 1);
#endif
  out[threadIdx.x] = counts[threadIdx.x % 4];
}

// grid=1 block=32 finds=race out0=32 mended
KERNEL(activemask_syncwarp) {
  __shared__ int tile[32];
  if (threadIdx.x & 1) atomicAdd(flags + threadIdx.x, 1);
  tile[threadIdx.x] = 32;
#ifdef FIXED
  __syncwarp();
#else
  __syncwarp(__activemask());
#endif
  out[threadIdx.x] = tile[threadIdx.x ^ 1];
}

// grid=2 block=32 finds=assert out0=64 mended
KERNEL(aggregated_increment_by_lane_zero) {
  if (threadIdx.x % 3) atomicAdd(data + threadIdx.x, 1);
#ifdef FIXED
  unsigned active = ~0u;
#else
  unsigned active = __activemask();
#endif
  int base = 0;
  if (threadIdx.x == __ffs(active) - 1) base = atomicAdd(out, 32);
  base = __shfl_sync(active, base, __ffs(active) - 1);
  assert(base < 64);
}

// grid=1 block=48 finds=lane out0=48
KERNEL(shuffle_in_partial_warp) {
  int v = 1;
  for (int d = 16; d; d /= 2) {
    int other = __shfl_down_sync(~0u, v, d);
#ifdef FIXED
    if (threadIdx.x + d < blockDim.x)
#endif
    v += other;
  }
  if (threadIdx.x % 32 == 0) atomicAdd(out, v);
}

// grid=1 block=32 finds=lane out0=7
KERNEL(full_mask_in_branch) {
  __shared__ int seen[32];
  int v = threadIdx.x + 7;
  if (threadIdx.x < 16) {
#ifdef FIXED
    v = __shfl_sync(0xffff, v, 0);
#else
    v = __shfl_sync(0xffffffff, v, 0);
#endif
  }
  seen[threadIdx.x] = v;
  __syncthreads();
  out[threadIdx.x] = seen[threadIdx.x ^ 1];
}

// grid=1 block=32 finds=lane out0=20
KERNEL(maximum_after_early_return) {
#ifndef FIXED
  if (threadIdx.x >= 20) return;
#endif
  float v = threadIdx.x < 20 ? threadIdx.x + 1 : 0;
  for (int d = 16; d; d /= 2) v = fmaxf(v, __shfl_xor_sync(~0u, v, d));
  if (threadIdx.x == 0) out[0] = v;
}

// grid=1 block=64 finds=barrier out0=3
KERNEL(barrier_in_uneven_loop) {
  __shared__ int tile[64];
  int sum = 0;
#ifdef FIXED
  for (int i = threadIdx.x; i - threadIdx.x < 150; i += 64) {
#else
  for (int i = threadIdx.x; i < 150; i += 64) {
#endif
    tile[threadIdx.x] = data[i] + 1;
    __syncthreads();
    sum += tile[0];
    __syncthreads();
  }
  flags[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x == 0) out[0] = flags[1];
}

// grid=1 block=96 finds=barrier out0=5
KERNEL(one_warp_skips_a_barrier) {
  __shared__ int value;
  if (threadIdx.x == 0) value = 5;
#ifndef FIXED
  if (threadIdx.x < 64)
#endif
    __syncthreads();
  out[threadIdx.x] = value;
  __syncthreads();
}

__device__ __noinline__ void meet() { __syncthreads(); }

// grid=1 block=32 finds=barrier out0=1
KERNEL(helper_barrier_from_two_calls) {
#ifdef FIXED
  meet();
  out[threadIdx.x] = 1;
#else
  if (threadIdx.x % 2) {
    meet();
    out[threadIdx.x] = 1;
  } else {
    data[threadIdx.x] = 2;
    meet();
  }
#endif
}

// grid=1 block=64 finds=hang out0=64
KERNEL(barrier_while_holding_the_lock) {
  while (atomicCAS(flags, 0, 1)) {}
  __threadfence();
  out[0]++;
  __threadfence();
#ifndef FIXED
  __syncthreads();
#endif
  atomicExch(flags, 0);
}

// grid=1 block=64 finds=bounds out0=1
KERNEL(halo_past_the_tile) {
#ifdef FIXED
  __shared__ int tile[65];
  tile[64 - threadIdx.x] = 1;
#else
  __shared__ int tile[64];
  tile[threadIdx.x] = 1;
#endif
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x + 1];
}

template <class Op>
__device__ __forceinline__ int block_reduce(int v, Op op) {
  static __shared__ int partial[32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (int d = 16; d; d /= 2) v = op(v, __shfl_xor_sync(~0u, v, d));
  if (lane == 0)
    partial[warp] = v;
  __syncthreads();
  v = lane < blockDim.x / 32 ? partial[lane] : 0;
  for (int d = 16; d; d /= 2) v = op(v, __shfl_xor_sync(~0u, v, d));
#ifdef FIXED
  __syncthreads();
#endif
  return v;
}

// grid=1 block=128 finds=race out0=256 mended
KERNEL(inlined_helper_twice) {
  auto plus = [](int a, int b) { return a + b; };
  int x = data[threadIdx.x] + 1;
  int sum = block_reduce(x, plus);
  int squares = block_reduce(x * x, plus);
  if (threadIdx.x == 0) out[0] = sum + squares;
}

// grid=1 block=64 finds=race out0=2 mended
KERNEL(continue_skips_the_barrier) {
  __shared__ int s[64];
  int sum = 0;
  for (int i = 0; i < 4; i++) {
    s[threadIdx.x] = 1;
    __syncthreads();
    int v = s[63 - threadIdx.x];
#ifdef FIXED
    __syncthreads();
#endif
    if ((i + data[0]) % 2) { flags[threadIdx.x] = v; continue; }
    sum += v;
    __syncthreads();
  }
  out[threadIdx.x] = sum;
}
