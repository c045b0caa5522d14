// Correct uses of CUB, cooperative groups and libcu++. Each kernel has 128 threads a block.
#include <cassert>
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/latch>
#include <cuda/pipeline>
#include <cuda/semaphore>

#pragma nv_diag_suppress static_var_with_dynamic_init
#define KERNEL(name) extern "C" __global__ void name(int* in, int* out)

namespace cg = cooperative_groups;
using Barrier = cuda::barrier<cuda::thread_scope_block>;

struct Less {
    __device__ bool operator()(int a, int b) const { return a < b; }
};

template <typename Sort>
__device__ void sort_four(int* in, int* out, Sort sort) {
    int keys[4];
    for (int i = 0; i < 4; i++) keys[i] = in[threadIdx.x * 4 + i];
    sort(keys);
    for (int i = 0; i < 4; i++) out[threadIdx.x * 4 + i] = keys[i];
}

KERNEL(warp_reduce) {
    using Reduce = cub::WarpReduce<double, 8>;
    __shared__ Reduce::TempStorage storage[16];
    double sum = Reduce(storage[threadIdx.x / 8]).Sum(in[threadIdx.x]);
    if (threadIdx.x % 8 == 0) out[threadIdx.x / 8] = sum;
}

KERNEL(warp_scan) {
    using Scan = cub::WarpScan<int>;
    __shared__ Scan::TempStorage storage[4];
    Scan(storage[threadIdx.x / 32]).InclusiveSum(in[threadIdx.x], out[threadIdx.x]);
}

KERNEL(warp_sort) {
    using Sort = cub::WarpMergeSort<int, 4, 32>;
    __shared__ Sort::TempStorage storage[4];
    sort_four(in, out, [&](auto& keys) { Sort(storage[threadIdx.x / 32]).Sort(keys, Less()); });
}

KERNEL(block_reduce) {
    using Reduce = cub::BlockReduce<int, 128>;
    __shared__ Reduce::TempStorage storage;
    int sum = Reduce(storage).Sum(in[threadIdx.x]);
    if (threadIdx.x == 0) out[0] = sum;
}

KERNEL(block_scan) {
    using Scan = cub::BlockScan<int, 128>;
    __shared__ Scan::TempStorage storage;
    Scan(storage).InclusiveSum(in[threadIdx.x], out[threadIdx.x]);
}

KERNEL(radix_sort) {
    using Sort = cub::BlockRadixSort<int, 128, 4>;
    __shared__ Sort::TempStorage storage;
    sort_four(in, out, [&](auto& keys) { Sort(storage).Sort(keys); });
}

KERNEL(merge_sort) {
    using Sort = cub::BlockMergeSort<int, 128, 4>;
    __shared__ Sort::TempStorage storage;
    sort_four(in, out, [&](auto& keys) { Sort(storage).Sort(keys, Less()); });
}

KERNEL(grid_sync) {
    auto grid = cg::this_grid();
    in[grid.thread_rank()] += 1;
    grid.sync();
    out[grid.thread_rank()] = in[grid.size() - 1 - grid.thread_rank()];
}

KERNEL(small_tiles) {
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    out[threadIdx.x] = cg::inclusive_scan(tile, in[threadIdx.x]);
}

KERNEL(large_tiles) {
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    out[threadIdx.x] = cg::reduce(tile, in[threadIdx.x], cg::plus<int>());
}

KERNEL(partitions) {
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    auto alike = cg::labeled_partition(warp, in[threadIdx.x] % 4);
    out[threadIdx.x] = cg::reduce(alike, in[threadIdx.x], cg::plus<int>());
}

KERNEL(coalesced) {
    if (in[threadIdx.x] % 2 == 0) return;
    auto together = cg::coalesced_threads();
    int start = together.thread_rank() == 0 ? atomicAdd(out, together.size()) : 0;
    out[1 + together.shfl(start, 0) + together.thread_rank()] = 1;
}

KERNEL(group_copy) {
    __shared__ alignas(16) int tile[128];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, tile, in, sizeof tile);
    cg::wait(block);
    out[threadIdx.x] = tile[127 - threadIdx.x];
}

extern "C" __global__ void __cluster_dims__(2) neighbours(int* in, int* out) {
    __shared__ int tile[128];
    auto cluster = cg::this_cluster();
    tile[threadIdx.x] = in[cluster.thread_rank()];
    cluster.sync();
    out[cluster.thread_rank()] = cluster.map_shared_rank(tile, cluster.block_rank() ^ 1)[threadIdx.x];
    cluster.sync();
}

KERNEL(atomics) {
    cuda::atomic_ref<int, cuda::thread_scope_device> count(out[0]), ready(out[2]);
    count.fetch_add(1);
    cuda::atomic_ref<short>(*reinterpret_cast<short*>(out + 1)).fetch_add(1);
    if (threadIdx.x != 0) return;
    if (blockIdx.x == 1) {
        out[3] = 7;
        ready.store(1, cuda::memory_order_release);
        ready.notify_all();
    } else {
        ready.wait(0);
        assert(out[3] == 7);
    }
}

KERNEL(barrier) {
    __shared__ Barrier gate;
    __shared__ int tile[128];
    if (threadIdx.x == 0) init(&gate, blockDim.x);
    __syncthreads();
    int value = in[threadIdx.x];
    for (int round = 0; round < 3; round++) {
        tile[threadIdx.x] = value;
        gate.arrive_and_wait();
        value = tile[(threadIdx.x + 1) % 128];
        gate.wait(gate.arrive());
    }
    out[threadIdx.x] = value;
}

KERNEL(barrier_copy) {
    __shared__ Barrier gate;
    __shared__ alignas(16) int tile[256];
    if (threadIdx.x == 0) init(&gate, blockDim.x);
    __syncthreads();
    cuda::memcpy_async(tile + threadIdx.x, in + threadIdx.x, cuda::aligned_size_t<4>(4), gate);
    cuda::memcpy_async(cg::this_thread_block(), tile + 128, in + 128, cuda::aligned_size_t<16>(512), gate);
    gate.arrive_and_wait();
    out[threadIdx.x] = tile[127 - threadIdx.x] + tile[255 - threadIdx.x];
}

KERNEL(pipeline) {
    __shared__ int tiles[2][128];
    auto stages = cuda::make_pipeline();
    for (int i = 0; i < 4; i++) {
        stages.producer_acquire();
        cuda::memcpy_async(&tiles[i % 2][threadIdx.x], in + i * 128 + threadIdx.x, 4, stages);
        stages.producer_commit();
        stages.consumer_wait();
        out[threadIdx.x] += tiles[i % 2][threadIdx.x];
        stages.consumer_release();
    }
}

__device__ cuda::latch<cuda::thread_scope_device> everyone(256);
__device__ cuda::binary_semaphore<cuda::thread_scope_device> turn(1);

KERNEL(latch) {
    int rank = blockIdx.x * 128 + threadIdx.x;
    in[rank] += 1;
    everyone.arrive_and_wait();
    out[rank] = in[255 - rank];
}

KERNEL(semaphore) {
    if (threadIdx.x % 32 != 0) return;
    turn.acquire();
    out[0]++;
    turn.release();
}

struct Step {
    __device__ virtual int from(int x) { return x + 1; }
};
struct Leap : Step {
    __device__ int from(int x) override { return x * 2; }
};

KERNEL(virtual_calls) {
    Step step;
    Leap leap;
    Step* chosen = in[threadIdx.x] % 2 ? &step : &leap;
    out[threadIdx.x] = chosen->from(in[threadIdx.x]);
}

KERNEL(maths) {
    float x = in[threadIdx.x];
    out[threadIdx.x] = __float2int_rn(100 * (sinf(x * 1e6f) + expf(-x) + logf(x + 1) + float(pow(double(x), 0.3))));
}
