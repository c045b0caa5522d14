// libcu++'s synchronization. Without `sound`, an order is relaxed or a wait comes too late.
#include <cooperative_groups.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/latch>
#include <cuda/pipeline>
#include <cuda/semaphore>

#define KERNEL(name) extern "C" __global__ void name(int* in, int* out, bool sound)

constexpr auto DEVICE = cuda::thread_scope_device;
constexpr int THREADS = 36, ALL = 2 * THREADS;

__device__ int rank() { return blockIdx.x * THREADS + threadIdx.x; }

// Those of 16 bits, and the maximum of floats, are loops of compare-and-swap.
KERNEL(atomic_updates) {
  cuda::atomic_ref<int, DEVICE>(out[0]).fetch_add(in[rank()]);
  cuda::atomic_ref<short, DEVICE>(*(short*)&out[1]).fetch_add(1);
  cuda::atomic_ref<float, DEVICE>(*(float*)&out[2]).fetch_max(rank());
  cuda::atomic_ref<long long>(*(long long*)&out[4]).fetch_add(1ll << 32 | 2, cuda::memory_order_relaxed);
}

KERNEL(atomic_wait) {
  cuda::atomic_ref<int, DEVICE> ready(out[ALL + threadIdx.x]);
  if (blockIdx.x == 1) {
    out[rank()] = in[rank()];  // here
    ready.store(1, sound ? cuda::memory_order_release : cuda::memory_order_relaxed);
    ready.notify_all();
  } else {
    ready.wait(0, cuda::memory_order_acquire);
    out[rank()] = out[THREADS + rank()];  // here
  }
}

template <class Barrier>
__device__ void rotate(Barrier& barrier, int* values, int me, int count, int* in, int* out, bool sound) {
  int value = in[rank()];
  for (int round = 0; round < 3; round++) {
    values[me] = value;  // here
    barrier.arrive_and_wait();
    value = values[(me + 1) % count];  // here
    if (sound) barrier.wait(barrier.arrive());
  }
  out[rank()] = value;
}

KERNEL(block_barrier) {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  __shared__ int values[THREADS];
  if (threadIdx.x == 0) init(&barrier, THREADS);
  __syncthreads();
  rotate(barrier, values, threadIdx.x, THREADS, in, out, sound);
}

KERNEL(block_pipeline) {
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 1> state;
  __shared__ int values[THREADS];
  auto pipeline = cuda::make_pipeline(cooperative_groups::this_thread_block(), &state);
  pipeline.producer_acquire();
  cuda::memcpy_async(values + threadIdx.x, in + threadIdx.x, sizeof(int), pipeline);  // here
  pipeline.producer_commit();
  if (sound) pipeline.consumer_wait();
  out[threadIdx.x] = values[THREADS - 1 - threadIdx.x];  // here
  pipeline.consumer_wait();
  pipeline.consumer_release();
}

__device__ cuda::barrier<DEVICE> everyone(ALL);

KERNEL(device_barrier) { rotate(everyone, out + ALL, rank(), ALL, in, out, sound); }

__device__ cuda::latch<DEVICE> written(ALL);

KERNEL(latch) {
  in[rank()] += 1;  // here
  written.count_down();
  if (sound) written.wait();
  out[rank()] = in[ALL - 1 - rank()];  // here
}

template <class Semaphore>
__device__ void add_under(Semaphore& semaphore, int* in, int* out, bool sound) {
  if (threadIdx.x % 8) return;
  semaphore.acquire();
  if (!sound) semaphore.release();
  out[0] += in[rank()];  // here
  if (sound) semaphore.release();
}

__device__ cuda::binary_semaphore<DEVICE> binary(1);
__device__ cuda::counting_semaphore<DEVICE, 4> counting(1);

KERNEL(binary_semaphore) { add_under(binary, in, out, sound); }
KERNEL(counting_semaphore) { add_under(counting, in, out, sound); }
