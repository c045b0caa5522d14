// The everyday part of HIP's cooperative groups, for a machine without ROCm.
// Each group's `sync` orders only the accesses of its own wave, block or grid.
#pragma once
#include <hip/hip_runtime.h>

extern "C" __device__ __attribute__((convergent)) void __ockl_grid_sync(void);

namespace cooperative_groups {

class thread_group {
 public:
  __device__ unsigned size() const { return count; }
  __device__ unsigned num_threads() const { return count; }
  __device__ unsigned thread_rank() const { return rank; }
  __device__ bool is_valid() const { return true; }
  __device__ void sync() const {
    if (extent == kGrid) {
      __ockl_grid_sync();
    } else if (extent == kBlock) {
      __syncthreads();
    } else {
      __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
      __builtin_amdgcn_wave_barrier();
      __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
    }
  }

 protected:
  enum Extent { kLanes, kBlock, kGrid } extent;
  unsigned count, rank;
  __device__ thread_group(Extent extent, unsigned count, unsigned rank) : extent(extent), count(count), rank(rank) {}
  __device__ static unsigned volume(dim3 sizes) { return sizes.x * sizes.y * sizes.z; }
  __device__ static unsigned flat(dim3 at, dim3 sizes) { return (at.z * sizes.y + at.y) * sizes.x + at.x; }
};

struct thread_block : thread_group {
  __device__ thread_block() : thread_group(kBlock, volume(blockDim), flat(threadIdx, blockDim)) {}
  __device__ static dim3 group_index() { return blockIdx; }
  __device__ static dim3 thread_index() { return threadIdx; }
  __device__ static dim3 group_dim() { return blockDim; }
  __device__ static dim3 dim_threads() { return blockDim; }
  __device__ static void sync() { __syncthreads(); }
};

struct grid_group : thread_group {
  __device__ grid_group()
      : thread_group(kGrid, volume(gridDim) * volume(blockDim),
                     flat(blockIdx, gridDim) * volume(blockDim) + flat(threadIdx, blockDim)) {}
  __device__ static dim3 group_dim() { return gridDim; }
};

// Any set of a wave's lanes.
class coalesced_group : public thread_group {
  unsigned long long lanes;
  unsigned part, parts;

  __device__ static unsigned long long below() { return (1ull << __lane_id()) - 1; }

  // A mask of the wave's lanes as a mask of this group's ranks.
  __device__ unsigned long long by_rank(unsigned long long mask) const {
    unsigned long long ranks = 0, rest = lanes;
    for (unsigned each = 0; each < count; each++, rest &= rest - 1) ranks |= (mask >> __builtin_ctzll(rest) & 1) << each;
    return ranks;
  }

 public:
  __device__ explicit coalesced_group(unsigned long long lanes, unsigned part = 0, unsigned parts = 1)
      : thread_group(kLanes, __popcll(lanes), __popcll(lanes & below())), lanes(lanes), part(part), parts(parts) {}
  __device__ unsigned meta_group_rank() const { return part; }
  __device__ unsigned meta_group_size() const { return parts; }
  __device__ unsigned long long ballot(int vote) const { return by_rank(__ballot(vote)); }
  template <typename T>
  __device__ unsigned long long match_any(T value) const { return by_rank(__match_any(value)); }
  template <typename T>
  __device__ unsigned long long match_all(T value, int& same) const {
    same = (__match_any(value) & lanes) == lanes;
    return same ? by_rank(lanes) : 0;
  }

  // The members whose `label` is the caller's, as one of so many parts.
  template <typename T>
  __device__ coalesced_group labelled(T label, unsigned labels) const {
    return coalesced_group(__match_any(label) & lanes, label, labels);
  }
  __device__ int any(int vote) const { return (__ballot(vote) & lanes) != 0; }
  __device__ int all(int vote) const { return (__ballot(vote) & lanes) == lanes; }

  template <typename T>
  __device__ T shfl(T value, int source) const {
    unsigned long long from = lanes;
    for (int skipped = 0; skipped < source % count; skipped++) from &= from - 1;
    return __shfl(value, __builtin_ctzll(from));
  }
  template <typename T>
  __device__ T shfl_down(T value, unsigned by) const { return shfl(value, rank + by < count ? rank + by : rank); }
  template <typename T>
  __device__ T shfl_up(T value, unsigned by) const { return shfl(value, rank >= by ? rank - by : rank); }
};

// Consecutive lanes, as many as a power of two.
class tiled_group : public thread_group {
  unsigned tile, tiles;

  __device__ unsigned long long own(unsigned long long lanes) const {
    return lanes >> (__lane_id() - rank) & ~0ull >> (64 - count);
  }

 public:
  __device__ tiled_group(const thread_group& parent, unsigned size)
      : thread_group(kLanes, size, parent.thread_rank() % size),
        tile(parent.thread_rank() / size),
        tiles((parent.size() + size - 1) / size) {}
  __device__ unsigned meta_group_rank() const { return tile; }
  __device__ unsigned meta_group_size() const { return tiles; }
  __device__ unsigned long long ballot(int vote) const { return own(__ballot(vote)); }
  __device__ int any(int vote) const { return ballot(vote) != 0; }
  __device__ int all(int vote) const { return !any(!vote); }
  __device__ coalesced_group members() const { return coalesced_group(~0ull >> (64 - count) << (__lane_id() - rank)); }
  template <typename T>
  __device__ unsigned long long match_any(T value) const { return own(__match_any(value)); }
  template <typename T>
  __device__ unsigned long long match_all(T value, int& same) const { return members().match_all(value, same); }
  template <typename T>
  __device__ T shfl(T value, int source) const { return __shfl(value, source, count); }
  template <typename T>
  __device__ T shfl_down(T value, unsigned by) const { return __shfl_down(value, by, count); }
  template <typename T>
  __device__ T shfl_up(T value, unsigned by) const { return __shfl_up(value, by, count); }
  template <typename T>
  __device__ T shfl_xor(T value, unsigned bits) const { return __shfl_xor(value, bits, count); }
};

template <unsigned Size, typename Parent = void>
struct thread_block_tile : tiled_group {
  static_assert(Size && !(Size & (Size - 1)) && Size <= __AMDGCN_WAVEFRONT_SIZE, "a tile must divide a wave");
  __device__ explicit thread_block_tile(const thread_group& parent) : tiled_group(parent, Size) {}
  template <typename Other>
  __device__ thread_block_tile(const thread_block_tile<Size, Other>& other) : tiled_group(other) {}
  __device__ static constexpr unsigned size() { return Size; }
  __device__ static constexpr unsigned num_threads() { return Size; }
};

__device__ inline thread_block this_thread_block() { return {}; }
__device__ inline grid_group this_grid() { return {}; }
__device__ inline coalesced_group coalesced_threads() { return coalesced_group(__ballot(1)); }
__device__ inline tiled_group tiled_partition(const thread_group& parent, unsigned size) { return {parent, size}; }
__device__ inline thread_group this_thread() { return coalesced_group(1ull << __lane_id()); }

__device__ inline coalesced_group tiled_partition(const coalesced_group& parent, unsigned size) {
  return parent.labelled(parent.thread_rank() / size, (parent.size() + size - 1) / size);
}

__device__ inline coalesced_group binary_partition(const coalesced_group& parent, bool side) {
  return parent.labelled(unsigned(side), 2);
}

__device__ inline coalesced_group binary_partition(const tiled_group& parent, bool side) {
  return binary_partition(parent.members(), side);
}

template <unsigned Size, typename Parent>
__device__ thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  return thread_block_tile<Size, Parent>(parent);
}

template <typename Group>
__device__ void sync(const Group& group) { group.sync(); }
template <typename Group>
__device__ unsigned group_size(const Group& group) { return group.size(); }
template <typename Group>
__device__ unsigned thread_rank(const Group& group) { return group.thread_rank(); }
template <typename Group>
__device__ bool is_valid(const Group& group) { return group.is_valid(); }

}  // namespace cooperative_groups
