// Cooperative groups. Without `sound`, a kernel synchronizes too small a group, or none.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#define KERNEL(name) extern "C" __global__ void name(int* in, int* out, bool sound)

namespace cg = cooperative_groups;

KERNEL(grid_sync) {
  auto grid = cg::this_grid();
  int rank = grid.thread_rank();
  for (int round = 0; round < 2; round++) {
    out[rank] = in[rank] + 1;  // here
    sound ? grid.sync() : __syncthreads();
    in[rank] = out[(rank + 1) % grid.size()];  // here
    grid.sync();
  }
  out[rank] = in[rank];
}

template <int size>
__device__ void reverse_in_tiles(int* in, int* out, bool sound) {
  __shared__ int sums[128];
  auto tile = cg::tiled_partition<size>(cg::this_thread_block());
  int value = in[threadIdx.x];
  int sum = cg::inclusive_scan(tile, value) + cg::reduce(tile, value, cg::plus<int>());
  sums[threadIdx.x] = sum;  // here
  if (sound) tile.sync();
  out[threadIdx.x] = sums[threadIdx.x ^ (size - 1)];  // here
}

KERNEL(small_tiles) { reverse_in_tiles<8>(in, out, sound); }
KERNEL(tiles_of_two_warps) { reverse_in_tiles<64>(in, out, sound); }

KERNEL(labeled_partition) {
  __shared__ int sums[3][4];
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  int label = in[threadIdx.x] & 3;
  auto part = cg::labeled_partition(warp, label);
  int sum = cg::reduce(part, in[threadIdx.x], cg::plus<int>());
  if (part.thread_rank() == 0) sums[warp.meta_group_rank()][label] = sum;  // here
  if (sound) part.sync();
  out[threadIdx.x] = sums[warp.meta_group_rank()][label];  // here
}

KERNEL(binary_partition) {
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  auto part = cg::binary_partition(warp, in[threadIdx.x] & 1);
  out[threadIdx.x] = cg::reduce(part, in[threadIdx.x], cg::plus<int>());
}

KERNEL(coalesced_threads) {
  if (in[threadIdx.x] % 2 == 0) return;
  auto active = cg::coalesced_threads();
  int first;
  if (active.thread_rank() == 0) first = atomicAdd(out, active.size());
  out[1 + active.shfl(first, 0) + active.thread_rank()] = 1;
}

KERNEL(group_copy) {
  __shared__ alignas(16) int tile[96];
  auto block = cg::this_thread_block();
  cg::memcpy_async(block, tile, in, sizeof tile);  // here
  sound ? cg::wait(block) : block.sync();
  out[threadIdx.x] = tile[95 - threadIdx.x];  // here
}

KERNEL(__cluster_dims__(2) cluster_sync) {
  __shared__ int tile[36];
  auto cluster = cg::this_cluster();
  tile[threadIdx.x] = in[cluster.thread_rank()];  // here
  sound ? cluster.sync() : __syncthreads();
  out[cluster.thread_rank()] = cluster.map_shared_rank(tile, cluster.block_rank() ^ 1)[threadIdx.x];  // here
  cluster.sync();
}
