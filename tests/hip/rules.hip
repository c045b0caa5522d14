// A clean kernel and a faulty twin for each of AMD's rules. test_rules.py launches one block of kThreads.
// Each RULE names what its faulty twin gives on 64 lanes and on 32. A clean kernel tests its own results.
#define HIP_ENABLE_EXTRA_WARP_SYNC_TYPES
#include <hip/hip_runtime.h>

#define RULE(name, on_64_lanes, on_32_lanes)                           \
  template <bool kFaulty> __device__ void name(int*);                  \
  extern "C" __global__ void clean_##name(int* d) { name<false>(d); }  \
  extern "C" __global__ void faulty_##name(int* d) { name<true>(d); }  \
  template <bool kFaulty> __device__ void name(int* data)
#define EXPECT(value, wanted)                                          \
  do {                                                                 \
    int found = (value);                                               \
    data[kResults + threadIdx.x] = found;                              \
    if (!kFaulty && found != (wanted)) __builtin_trap();               \
  } while (0)
#define RELEASE(...) __builtin_amdgcn_fence(__ATOMIC_RELEASE, __VA_ARGS__)
#define ACQUIRE(...) __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, __VA_ARGS__)
#define ME (int(threadIdx.x))
#define LANE (int(__lane_id()))

// The data starts as zeros.
constexpr int kThreads = 128, kLast = kThreads - 1, kFlag = kThreads, kResults = 2 * kThreads;

// Each thread reads what the thread `ME ^ kDistance` has written.
#define EXCHANGE(memory, kDistance, ...) \
  memory[ME] = ME;                       \
  __VA_ARGS__;                           \
  EXPECT(memory[ME ^ kDistance], ME ^ kDistance)
#define THROUGH_SHARED(...)       \
  __shared__ int tile[kThreads];  \
  EXCHANGE(tile, kLast, __VA_ARGS__)
#define THROUGH_GLOBAL(...) EXCHANGE(data, kLast, __VA_ARGS__)
#define WITHIN_WAVE(...)          \
  __shared__ int tile[kThreads];  \
  EXCHANGE(tile, 1, __VA_ARGS__)

__device__ void apart(int* data) { data[kFlag + ME] = 1; }

// Barriers and their fences.

RULE(barrier_needs_release, race, race) {
  THROUGH_SHARED(if constexpr (!kFaulty) RELEASE("workgroup"); __builtin_amdgcn_s_barrier(); ACQUIRE("workgroup"));
}

RULE(barrier_needs_acquire, race, race) {
  THROUGH_GLOBAL(RELEASE("workgroup"); __builtin_amdgcn_s_barrier(); if constexpr (!kFaulty) ACQUIRE("workgroup"));
}

RULE(fences_at_a_distance, race, race) {
  __shared__ int tile[kThreads];
  if (kFaulty) RELEASE("workgroup");
  tile[ME] = ME;
  if (!kFaulty) RELEASE("workgroup");
  apart(data);
  __builtin_amdgcn_s_barrier();
  apart(data);
  ACQUIRE("workgroup");
  EXPECT(tile[kLast - ME], kLast - ME);
}

RULE(barrier_fences_need_scope, race, race) {
  THROUGH_SHARED(if constexpr (kFaulty) RELEASE("wavefront"); else RELEASE("agent"); __builtin_amdgcn_s_barrier();
                 ACQUIRE("workgroup"));
}

RULE(barrier_on_shared_memory, race, race) {
  __shared__ int tile[kThreads];
  EXCHANGE((kFaulty ? data : tile), kLast, __barrier(__CLK_LOCAL_MEM_FENCE));
}

RULE(barrier_on_global_memory, race, race) {
  __shared__ int tile[kThreads];
  EXCHANGE((kFaulty ? tile : data), kLast, __barrier(__CLK_GLOBAL_MEM_FENCE));
}

RULE(barrier_on_one_space_carries_other_fences, race, race) {
  THROUGH_GLOBAL(__threadfence_block(); apart(data); __barrier(__CLK_LOCAL_MEM_FENCE);
                 if (!kFaulty) __threadfence_block());
}

RULE(one_space_scope_pairs_with_no_barrier, race, race) {
  THROUGH_SHARED(if constexpr (kFaulty) RELEASE("workgroup-one-as"); else RELEASE("workgroup");
                 __builtin_amdgcn_s_barrier(); ACQUIRE("workgroup"));
}

RULE(one_space_scope_needs_a_flag_in_that_space, race, race) {
  __shared__ int shared_flag;
  int* flag = kFaulty ? &shared_flag : data + kFlag;
  if (ME == 0) *flag = 0;
  __syncthreads();
  if (ME == 0) {
    data[0] = 7;
    RELEASE("workgroup-one-as");
    atomicExch(flag, 1);
  } else if (ME == kLast) {
    while (!atomicAdd(flag, 0)) {}
    ACQUIRE("workgroup-one-as");
    EXPECT(data[0], 7);
  }
}

RULE(waves_may_be_at_different_hardware_barriers, barrier, barrier) {
  auto meet = [] {
    if constexpr (kFaulty) __syncthreads();
    else RELEASE("workgroup"), __builtin_amdgcn_s_barrier(), ACQUIRE("workgroup");
  };
  THROUGH_SHARED(if (ME < 64) meet(); else meet());
}

RULE(lanes_may_not_be_at_different_barriers, barrier, barrier) {
  if (ME < (kFaulty ? 5 : 64)) __builtin_amdgcn_s_barrier();
  else __builtin_amdgcn_s_barrier();
}

RULE(returning_before_a_barrier, barrier, barrier) {
  __shared__ int tile[kThreads];
  tile[ME] = ME;
  if (ME < 40) {
    __syncthreads();
    EXPECT(tile[kLast - ME], kLast - ME);
  } else if (!kFaulty) {
    return;
  }
  __syncthreads();
}

RULE(barrier_that_counts, race, race) {
  THROUGH_SHARED(if (!kFaulty) EXPECT(__syncthreads_count(ME % 4 == 0), kThreads / 4));
}

// Waits. Composable Kernel has used each of the first three forms.

RULE(builtin_wait_is_no_fence, race, race) {
  THROUGH_SHARED(if constexpr (!kFaulty) RELEASE("workgroup", "local"); __builtin_amdgcn_s_waitcnt(0);
                 __builtin_amdgcn_s_barrier(); if constexpr (!kFaulty) ACQUIRE("workgroup", "local"));
}

RULE(assembly_needs_its_clobber, race, race) {
  THROUGH_SHARED(if constexpr (kFaulty) asm volatile("s_waitcnt lgkmcnt(0)\n s_barrier" ::);
                 else asm volatile("s_waitcnt lgkmcnt(0)\n s_barrier" ::: "memory"));
}

RULE(assembly_waits_for_every_access, race, race) {
  THROUGH_SHARED(asm volatile("s_waitcnt lgkmcnt(%0)" ::"n"(kFaulty ? 1 : 0) : "memory"); __builtin_amdgcn_s_barrier());
}

RULE(assembly_waits_by_counter, race, race) {
  THROUGH_SHARED(if constexpr (kFaulty) asm volatile("s_waitcnt vmcnt(0)\n s_barrier" ::: "memory");
                 else asm volatile("s_waitcnt vmcnt(0) & lgkmcnt(0)\n s_barrier" ::: "memory"));
}

RULE(counters_have_other_bits_on_each_chip, clean, race) {
  constexpr int kOnGfx9 = 0xc07f, kOnGfx11 = 0xfc07;
#ifdef __GFX9__
  constexpr int kBits = kOnGfx9;
#else
  constexpr int kBits = kFaulty ? kOnGfx9 : kOnGfx11;
#endif
  THROUGH_SHARED(asm volatile("s_waitcnt %0\n s_barrier" ::"n"(kBits) : "memory"));
}

RULE(global_wait_needs_a_shared_cache, clean, race) {
  THROUGH_GLOBAL(asm volatile("s_waitcnt vmcnt(0)\n s_barrier" ::: "memory"); if (!kFaulty) __syncthreads());
}

RULE(builtin_wait_between_clobbers, race, race) {
  THROUGH_SHARED(if constexpr (!kFaulty) asm volatile("" ::: "memory"); __builtin_amdgcn_s_waitcnt(0);
                 __builtin_amdgcn_s_barrier(); asm volatile("" ::: "memory"));
}

// Exchange within a wave.

RULE(plain_exchange_in_a_wave, race, race) { WITHIN_WAVE(if (!kFaulty) __syncwarp()); }

RULE(wave_barrier_needs_both_fences, race, race) {
  WITHIN_WAVE(RELEASE("wavefront"); __builtin_amdgcn_wave_barrier(); if constexpr (!kFaulty) ACQUIRE("wavefront"));
}

RULE(wave_barrier_with_distant_fences, race, race) {
  WITHIN_WAVE(RELEASE("wavefront"); apart(data); if (!kFaulty) __builtin_amdgcn_wave_barrier(); ACQUIRE("wavefront"));
}

RULE(wave_sync_holds_only_active_lanes, race, race) {
  WITHIN_WAVE(if (ME % (kFaulty ? 2 : 4) < (kFaulty ? 1 : 2)) __syncwarp(); else __syncwarp());
}

RULE(fence_orders_only_its_own_wave, race, race) {
  __shared__ int tile[kThreads];
  EXCHANGE(tile, (kFaulty ? 64 : 1), __threadfence_block());
}

RULE(clobber_orders_only_its_own_wave, race, race) {
  __shared__ int tile[kThreads];
  EXCHANGE(tile, (kFaulty ? 64 : 1), asm volatile("" ::: "memory"));
}

RULE(move_in_assembly_keeps_its_value, race, race) {
  __shared__ int tile[kThreads];
  int copy;
  asm volatile("v_mov_b32_e32 %0, %1" : "=v"(copy) : "v"(ME));
  tile[ME] = copy;
  if (!kFaulty) __syncthreads();
  EXPECT(tile[kLast - ME], kLast - ME);
}

RULE(one_lane_signals_for_its_wave, race, race) {
  if (ME < warpSize) {
    data[ME] = ME;
    if (!kFaulty || ME == 0) __threadfence();
    if (ME == 0) atomicExch(data + kFlag, 1);
  } else if (ME >= kThreads - warpSize) {
    if (LANE == 0) while (!atomicAdd(data + kFlag, 0)) {}
    __threadfence();
    EXPECT(data[LANE], LANE);
  }
}

RULE(volatile_data_of_a_wave_needs_fences, race, race) {
  volatile int* words = data;
  if (ME < warpSize) {
    words[ME] = ME;
    if (!kFaulty) __threadfence();
    if (ME == 0) words[kFlag] = 1;
  } else if (ME >= kThreads - warpSize) {
    if (LANE == 0) while (!words[kFlag]) {}
    if (!kFaulty) __threadfence();
    EXPECT(words[LANE], LANE);
  }
}

template <class T> __device__ void sum_in_step(T* words, int lanes) {
  for (int distance = lanes / 2; distance; distance /= 2)
    if (ME < distance) words[ME] += words[ME + distance];
}

RULE(volatile_reduction, race, race) {
  __shared__ int tile[kThreads];
  tile[ME] = ME;
  __syncthreads();
  sum_in_step<std::conditional_t<kFaulty, int, volatile int>>(tile, 2 * warpSize);
  if (ME == 0) EXPECT(tile[0], warpSize * (2 * warpSize - 1));
}

RULE(volatile_load_precedes_the_store_of_its_value, race, race) {
  __shared__ int tile[kThreads];
  volatile int* words = tile;
  words[ME] = ME;
  int neighbour = words[ME ^ 1];
  tile[ME] = kFaulty ? 0 : neighbour;
  EXPECT(neighbour, ME ^ 1);
}

// The lanes of a wave may all make the same update, or take turns.
RULE(volatile_update_by_several_lanes, race, race) {
  __shared__ volatile int sums[kThreads];
  volatile int& sum = sums[ME / warpSize];
  sum = 0;
  sum += kFaulty ? LANE : 10;
  for (int turn = 0; turn < 4; turn++)
    if (LANE == turn) sum += turn;
  EXPECT(sum, 16);
}

// Each lane tags its count, and tries again if another's store has won.
RULE(volatile_update_that_is_read_back, race, race) {
  volatile int& bin = data[ME / warpSize];
  int tagged;
  do bin = tagged = LANE << 8 | ((bin & 255) + 1);
  while (!kFaulty && bin != tagged);
  data[kResults + ME] = bin & 255;
}

RULE(volatile_load_for_another_array_orders_nothing, race, race) {
  __shared__ int tile[kThreads], copies[kThreads], plain[kThreads];
  volatile int* words = tile;
  plain[ME] = words[ME] = ME;
  copies[ME] = words[ME ^ 1];
  if (!kFaulty) __syncwarp();
  EXPECT(plain[ME ^ 1], ME ^ 1);
}

RULE(volatile_reduction_for_64_lanes, clean, race) {
  __shared__ int tile[kThreads];
  volatile int* words = tile;
  int lanes = kFaulty ? 64 : warpSize;
  tile[ME] = ME;
  __syncthreads();
  if (ME < lanes)
    for (int distance = lanes; distance; distance /= 2) words[ME] += words[ME + distance];
  if (ME == 0) EXPECT(tile[0], lanes * (2 * lanes - 1));
}

// Lane operations, and kernels that assume 32 lanes.

RULE(shuffle_from_an_inactive_lane, lane, lane) {
  if (LANE >= 20) return;
  int next = __shfl_down(LANE, 1);
  EXPECT(kFaulty || LANE < 19 ? next : 20, LANE + 1);
}

RULE(mask_of_32_lanes, lane, clean) { EXPECT(__shfl_xor_sync(kFaulty ? 0xffffffffull : ~0ull, ME, 1), ME ^ 1); }

RULE(mask_names_an_inactive_lane, lane, lane) {
  unsigned long long odd = __ballot(ME % 2);
  if (ME % 2) EXPECT(__popcll(__ballot_sync(kFaulty ? ~0ull : odd, true)), warpSize / 2);
}

RULE(masks_part_a_wave, lane, lane) {
  int first = LANE & ~7;
  unsigned long long mask = (kFaulty ? 0x7full : 0xffull) << first;
  int sum = __reduce_add_sync(mask, LANE), are_equal;
  sum -= __shfl_sync(mask, LANE, 0, 8) + __shfl_up_sync(mask, 7 * first, 1, 8) + __shfl_down_sync(mask, 28, 2, 8);
  sum += __match_any_sync(mask, LANE / 2) != 3ull << (LANE & ~1);
  sum += __match_all_sync(mask, 1.5f, &are_equal) != mask || !are_equal;
  __syncwarp(mask);
  EXPECT(sum + !__all_sync(mask, true) + int(__reduce_max_sync(mask, float(LANE))), first + 7);
}

RULE(reduction_from_16, lane, clean) {
  int sum = ME;
  for (int distance = kFaulty ? 16 : warpSize / 2; distance; distance /= 2) sum += __shfl_down(sum, distance);
  if (LANE == 0) EXPECT(sum, warpSize * ME + warpSize * (warpSize - 1) / 2);
}

RULE(reduction_in_halves, lane, clean) {
  int sum = ME;
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor(sum, distance, 32);
  if (ME % (kFaulty ? warpSize : 32) == 0) EXPECT(sum, 32 * ME + 496);
}

RULE(reduction_of_padded_partial_sums, lane, clean) {
  int sum = LANE < 8 || kFaulty ? LANE : 0;
  for (int distance = 16; distance; distance /= 2) sum += __shfl_down(sum, distance);
  if (LANE == 0) EXPECT(sum, 28);
}

RULE(reduction_of_a_single_row, lane, clean) {
  int lanes = kFaulty ? warpSize : 32, sum = ME;
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor(sum, distance);
  if (ME / lanes == 0 && ME % lanes == 0) EXPECT(sum, 496);
}

RULE(aggregated_atomic, race, clean) {
  if (ME % 3) return;
  using Mask = std::conditional_t<kFaulty, unsigned, unsigned long long>;
  Mask active = __activemask();
  int leader = __ffsll((unsigned long long)active) - 1, start = 0;
  if (LANE == leader) start = atomicAdd(data + kFlag, __popcll(active));
  data[__shfl(start, leader) + __popcll(active & (1ull << LANE) - 1)] = ME;
}

RULE(push_to_other_lanes, race, race) {
  int sent = __hip_ds_permute((kFaulty ? LANE / 2 : (LANE + 1) % warpSize) * 4, ME + 1);
  data[sent] = ME;
  EXPECT(sent - 1, ME - LANE + (LANE + warpSize - 1) % warpSize);
}

// Locks.

__device__ bool try_lock(int* lock) {
  return !__hip_atomic_exchange(lock, 1, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT);
}

__device__ void unlock(int* lock) { __hip_atomic_store(lock, 0, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT); }

RULE(one_lane_takes_the_lock, hang, hang) {
  bool locks = LANE < (kFaulty ? 2 : 1);
  if (locks) while (!try_lock(data + kFlag)) {}
  __syncwarp();
  data[LANE] += 1;
  __syncwarp();
  if (locks) unlock(data + kFlag);
}

RULE(unlock_before_a_break, hang, hang) {
  bool is_waiting = LANE < 3;
  while (kFaulty ? is_waiting : __any(is_waiting)) {
    if (is_waiting && try_lock(data + kFlag)) {
      data[0] += 1;
      unlock(data + kFlag);
      if (kFaulty) break;
      is_waiting = false;
    }
  }
}

// These are launched with fewer threads than a wave has.
template <class T> __global__ void over_a_wave(T* data, bool takes_maximum) {
  T value = -1 - ME;
  for (int distance = warpSize / 2; distance; distance /= 2)
    value = takes_maximum ? max(value, __shfl_xor(value, distance)) : value + __shfl_xor(value, distance);
  if (ME == 0) *data = value;
}
template __global__ void over_a_wave(float*, bool);
template __global__ void over_a_wave(double*, bool);

#ifdef __GFX12__
RULE(split_barrier_releases_at_its_signal, race, race) {
  __shared__ int tile[kThreads];
  if (!kFaulty) tile[ME] = ME;
  RELEASE("workgroup");
  __builtin_amdgcn_s_barrier_signal(-1);
  if (kFaulty) tile[ME] = ME;
  RELEASE("workgroup");
  __builtin_amdgcn_s_barrier_wait(-1);
  ACQUIRE("workgroup");
  EXPECT(tile[kLast - ME], kLast - ME);
}

RULE(split_barrier_lets_a_wave_go_on, hang, hang) {
  if (!kFaulty || ME >= 32) __builtin_amdgcn_s_barrier_signal(-1);
  if (ME == 0) while (!atomicAdd(data + kFlag, 0)) {}
  if (kFaulty && ME < 32) __builtin_amdgcn_s_barrier_signal(-1);
  __builtin_amdgcn_s_barrier_wait(-1);
  if (ME == kLast) atomicExch(data + kFlag, 1);
}

RULE(split_barrier_needs_its_signal, barrier, barrier) {
  if (!kFaulty) __builtin_amdgcn_s_barrier_signal(-1);
  __builtin_amdgcn_s_barrier_wait(-1);
}

RULE(split_barrier_in_assembly, race, race) {
  THROUGH_SHARED(asm volatile("s_wait_loadcnt_dscnt %0\n s_barrier_signal -1\n s_barrier_wait -1" ::"n"(kFaulty ? 0x3f : 0x3f00)
                              : "memory"));
}
#endif
