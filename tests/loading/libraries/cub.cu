// CUB's collectives, each used twice on one TempStorage. Without `sound`, nothing parts the two uses.
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

#define KERNEL(name) extern "C" __global__ void name(int* in, int* out, bool sound)

constexpr int THREADS = 96;

struct Less {
  __device__ bool operator()(int a, int b) const { return a < b; }
};

KERNEL(warp_reduce) {
  using Reduce = cub::WarpReduce<int>;
  __shared__ Reduce::TempStorage storage[THREADS / 32];
  int sum = Reduce(storage[threadIdx.x / 32]).Sum(in[threadIdx.x]);
  if (threadIdx.x % 32 == 0) out[threadIdx.x / 32] = sum;
}

// A width that is no power of two goes through shared memory.
KERNEL(odd_warp_reduce) {
  using Reduce = cub::WarpReduce<int, 24>;
  __shared__ Reduce::TempStorage storage[THREADS / 32];
  if (threadIdx.x % 32 >= 24) return;
  int sum = Reduce(storage[sound ? threadIdx.x / 32 : 0]).Sum(in[threadIdx.x]);  // here
  if (threadIdx.x % 32 == 0) out[threadIdx.x / 32] = sum;
}

KERNEL(warp_scan) {
  using Scan = cub::WarpScan<int, 16>;
  __shared__ Scan::TempStorage storage[THREADS / 16];
  Scan(storage[threadIdx.x / 16]).InclusiveSum(in[threadIdx.x], out[threadIdx.x]);
}

KERNEL(warp_sort) {
  using Sort = cub::WarpMergeSort<int, 2, 32>;
  __shared__ Sort::TempStorage storage[THREADS / 32];
  int keys[] = {in[2 * threadIdx.x], in[2 * threadIdx.x + 1]};
  Sort(storage[sound ? threadIdx.x / 32 : 0]).Sort(keys, Less());  // here
  out[2 * threadIdx.x] = keys[0], out[2 * threadIdx.x + 1] = keys[1];
}

template <cub::BlockReduceAlgorithm algorithm>
__device__ void reduce_twice(int* in, int* out, bool sound) {
  using Reduce = cub::BlockReduce<int, THREADS, algorithm>;
  __shared__ typename Reduce::TempStorage storage;
  int first = Reduce(storage).Sum(in[threadIdx.x]);  // here
  if (sound) __syncthreads();
  int second = Reduce(storage).Sum(in[THREADS + threadIdx.x]);  // here
  if (threadIdx.x == 0) out[0] = first, out[1] = second;
}

KERNEL(block_reduce) { reduce_twice<cub::BLOCK_REDUCE_WARP_REDUCTIONS>(in, out, sound); }
KERNEL(raking_reduce) { reduce_twice<cub::BLOCK_REDUCE_RAKING>(in, out, sound); }

template <cub::BlockScanAlgorithm algorithm>
__device__ void scan_twice(int* in, int* out, bool sound) {
  using Scan = cub::BlockScan<int, THREADS, algorithm>;
  __shared__ typename Scan::TempStorage storage;
  int first, second, total;
  Scan(storage).InclusiveSum(in[threadIdx.x], first, total);  // here
  if (sound) __syncthreads();
  Scan(storage).InclusiveSum(in[THREADS + threadIdx.x], second);  // here
  out[threadIdx.x] = first, out[THREADS + threadIdx.x] = total + second;
}

KERNEL(block_scan) { scan_twice<cub::BLOCK_SCAN_WARP_SCANS>(in, out, sound); }
KERNEL(raking_scan) { scan_twice<cub::BLOCK_SCAN_RAKING>(in, out, sound); }

KERNEL(radix_sort) {
  using Sort = cub::BlockRadixSort<int, THREADS, 2>;
  __shared__ union {
    Sort::TempStorage sort;
    int sorted[2 * THREADS];
  } storage;
  int keys[] = {in[2 * threadIdx.x], in[2 * threadIdx.x + 1]};
  Sort(storage.sort).Sort(keys);  // here
  if (sound) __syncthreads();
  for (int i = 0; i < 2; i++) storage.sorted[2 * (THREADS - 1 - threadIdx.x) + i] = keys[i];  // here
  __syncthreads();
  for (int i = 0; i < 2; i++) out[2 * threadIdx.x + i] = storage.sorted[2 * (THREADS - 1 - threadIdx.x) + i];
}

// The merge sort needs a power of two of threads.
KERNEL(merge_sort) {
  using Sort = cub::BlockMergeSort<int, 64, 3>;
  __shared__ union {
    Sort::TempStorage sort;
    int sorted[3 * 64];
  } storage;
  int keys[] = {in[3 * threadIdx.x], in[3 * threadIdx.x + 1], in[3 * threadIdx.x + 2]};
  Sort(storage.sort).Sort(keys, Less());  // here
  if (sound) __syncthreads();
  for (int i = 0; i < 3; i++) storage.sorted[3 * threadIdx.x + i] = keys[i];  // here
  __syncthreads();
  for (int i = threadIdx.x; i < 3 * 64; i += 64) out[i] = storage.sorted[i];
}
