// Faults with asynchronous copies, mbarriers, clusters and libcu++. Each kernel is right with -DFIXED.
#include <cooperative_groups.h>
#include <cuda_pipeline.h>

#include <cuda/atomic>
#include <cuda/barrier>

#pragma nv_diag_suppress static_var_with_dynamic_init

namespace cg = cooperative_groups;

#define KERNEL(name) extern "C" __global__ void name(int* data, int* flags, int* out)

// grid=1 block=64 finds=race out0=1 mended
KERNEL(copy_not_waited_for) {
  __shared__ int tile[64];
  __pipeline_memcpy_async(&tile[threadIdx.x], &data[threadIdx.x], 4);
  __pipeline_commit();
#ifdef FIXED
  __pipeline_wait_prior(0);
#endif
  __syncthreads();
  out[threadIdx.x] = tile[63 - threadIdx.x] + 1;
}

// grid=1 block=64 finds=race out0=1 mended
KERNEL(copy_waited_for_by_one_thread) {
  __shared__ int tile[64];
  __pipeline_memcpy_async(&tile[threadIdx.x], &data[threadIdx.x], 4);
  __pipeline_commit();
  __pipeline_wait_prior(0);
#ifdef FIXED
  __syncthreads();
#endif
  out[threadIdx.x] = tile[63 - threadIdx.x] + 1;
}

// grid=1 block=64 finds=race out0=4 mended
KERNEL(stage_refilled_while_read) {
  __shared__ int stage[2][64];
  int t = threadIdx.x, sum = 0;
  __pipeline_memcpy_async(&stage[0][t], &data[t], 4);
  __pipeline_commit();
  for (int i = 0; i < 4; i++) {
    __pipeline_memcpy_async(&stage[(i + 1) % 2][t], &data[(i + 1) * 64 + t], 4);
    __pipeline_commit();
    __pipeline_wait_prior(1);
    __syncthreads();
    sum += stage[i % 2][63 - t] + 1;
#ifdef FIXED
    __syncthreads();
#endif
  }
  __pipeline_wait_prior(0);
  out[t] = sum;
}

// grid=1 block=32 finds=race out0=1 mended
KERNEL(wait_leaves_one_group_too_many) {
  __shared__ int stage[2][32];
  for (int i = 0; i < 2; i++) {
    __pipeline_memcpy_async(&stage[i][threadIdx.x], &data[i * 32 + threadIdx.x], 4);
    __pipeline_commit();
  }
#ifdef FIXED
  __pipeline_wait_prior(0);
#else
  __pipeline_wait_prior(1);
#endif
  out[threadIdx.x] = stage[1][threadIdx.x] + 1;
}

// grid=1 block=64 finds=race out0=63 mended
KERNEL(mbarrier_used_before_init) {
  __shared__ cuda::barrier<cuda::thread_scope_block> ready;
  __shared__ int tile[64];
  if (threadIdx.x == 0) init(&ready, 64);
#ifdef FIXED
  __syncthreads();
#endif
  tile[threadIdx.x] = threadIdx.x;
  ready.arrive_and_wait();
  out[threadIdx.x] = tile[63 - threadIdx.x];
}

// grid=1 block=64 finds=race out0=63 mended
KERNEL(write_after_arrive) {
  __shared__ cuda::barrier<cuda::thread_scope_block> ready;
  __shared__ int tile[64];
  if (threadIdx.x == 0) init(&ready, 64);
  __syncthreads();
#ifdef FIXED
  tile[threadIdx.x] = threadIdx.x;
  auto token = ready.arrive();
#else
  auto token = ready.arrive();
  tile[threadIdx.x] = threadIdx.x;
#endif
  ready.wait(std::move(token));
  out[threadIdx.x] = tile[63 - threadIdx.x];
}

// grid=1 block=64 finds=hang out0=1
KERNEL(mbarrier_expects_too_many) {
  __shared__ cuda::barrier<cuda::thread_scope_block> ready;
#ifdef FIXED
  if (threadIdx.x == 0) init(&ready, 48);
#else
  if (threadIdx.x == 0) init(&ready, blockDim.x);
#endif
  __syncthreads();
  if (threadIdx.x >= 48) return;
  ready.arrive_and_wait();
  out[threadIdx.x] = 1;
}

// grid=2 block=32 cluster=2 finds=bounds out0=1 mended
KERNEL(neighbour_exits_while_read) {
  __shared__ int tile[32];
  auto cluster = cg::this_cluster();
  tile[threadIdx.x] = blockIdx.x;
  cluster.sync();
  out[blockIdx.x * 32 + threadIdx.x] = cluster.map_shared_rank(tile, blockIdx.x ^ 1)[threadIdx.x];
#ifdef FIXED
  cluster.sync();
#endif
}

// grid=2 block=32 cluster=2 finds=race out0=1
KERNEL(cluster_arrive_relaxed) {
  __shared__ int tile[32];
  auto cluster = cg::this_cluster();
  tile[threadIdx.x] = blockIdx.x;
#ifdef FIXED
  asm volatile("barrier.cluster.arrive.release.aligned;" ::: "memory");
#else
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
#endif
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
  out[blockIdx.x * 32 + threadIdx.x] = cluster.map_shared_rank(tile, blockIdx.x ^ 1)[threadIdx.x];
  cluster.sync();
}

// grid=4 block=64 cooperative=1 finds=hang out0=1
KERNEL(block_returns_before_grid_sync) {
  auto grid = cg::this_grid();
#ifndef FIXED
  if (grid.thread_rank() >= 150) return;
#endif
  grid.sync();
  out[grid.thread_rank()] = 1;
}

// grid=4 block=32 finds=race out0=10 mended
KERNEL(reference_count_only_releases) {
  if (threadIdx.x) return;
  cuda::atomic_ref<int, cuda::thread_scope_device> users(flags[0]);
  data[blockIdx.x] = blockIdx.x + 1;
#ifdef FIXED
  if (users.fetch_add(1, cuda::memory_order_acq_rel) == 3)
#else
  if (users.fetch_add(1, cuda::memory_order_release) == 3)
#endif
    out[0] = data[0] + data[1] + data[2] + data[3];
}

// grid=2 block=32 finds=race out0=5 mended
KERNEL(atomic_ref_of_block_scope) {
  if (threadIdx.x) return;
#ifdef FIXED
  cuda::atomic_ref<int, cuda::thread_scope_device> ready(flags[0]);
#else
  cuda::atomic_ref<int, cuda::thread_scope_block> ready(flags[0]);
#endif
  if (blockIdx.x == 0) {
    data[0] = 5;
    ready.store(1, cuda::memory_order_release);
  } else {
    while (!ready.load(cuda::memory_order_acquire)) {}
    out[0] = data[0];
  }
}

// grid=4 block=32 finds=race out0=4 mended
KERNEL(compare_exchange_relaxed) {
  if (threadIdx.x) return;
  cuda::atomic_ref<int, cuda::thread_scope_device> held(flags[0]);
  int expected = 0;
#ifdef FIXED
  while (!held.compare_exchange_weak(expected, 1, cuda::memory_order_acquire,
#else
  while (!held.compare_exchange_weak(expected, 1, cuda::memory_order_relaxed,
#endif
                                     cuda::memory_order_relaxed))
    expected = 0;
  out[0]++;
  held.store(0, cuda::memory_order_release);
}

// grid=2 block=1 finds=race out0=5 mended
KERNEL(fence_of_the_wrong_kind) {
  cuda::atomic_ref<int, cuda::thread_scope_device> ready(flags[0]);
  if (blockIdx.x == 0) {
    data[0] = 5;
#ifdef FIXED
    cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_device);
#else
    cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_block);
#endif
    ready.store(1, cuda::memory_order_relaxed);
  } else {
    ready.wait(0, cuda::memory_order_acquire);
    out[0] = data[0];
  }
}
