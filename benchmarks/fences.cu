// A store and then a fence, in one warp. A case is gpusync's order, its scope, and the rounds.
#include <cuda/atomic>

#include "harness.cuh"

enum { ACQUIRE = 2, RELEASE, ACQ_REL, SEQ_CST };
enum { BLOCK = 2, DEVICE = 4, SYSTEM };

template <class Fence> __global__ void store_and_fence(int *out, int rounds, Fence fence) {
  cuda::atomic_ref<int, cuda::thread_scope_device> mine(out[threadIdx.x]);
#pragma unroll 8
  for (int round = 0; round < rounds; round++) {
    mine.store(round, cuda::memory_order_relaxed);
    fence();
  }
}

template <cuda::memory_order order, cuda::thread_scope scope> struct Libcu {
  __device__ void operator()() const { cuda::atomic_thread_fence(order, scope); }
};

template <cuda::thread_scope scope> struct Threadfence {
  __device__ void operator()() const {
    if (scope == cuda::thread_scope_block) __threadfence_block();
    if (scope == cuda::thread_scope_device) __threadfence();
    if (scope == cuda::thread_scope_system) __threadfence_system();
  }
};

template <class Fence> double time_fence(Fence fence, int rounds) {
  DeviceArray<int> out(32);
  double seconds = seconds_per_run([&] { store_and_fence<<<1, 32>>>(out.data, rounds, fence); });
  require(out.read() == std::vector<int>(32, rounds - 1), "a store was lost");
  return seconds / rounds;
}

template <cuda::thread_scope scope> double time_scope(const std::string &name, long order, int rounds) {
  if (name == "__threadfence") return time_fence(Threadfence<scope>(), rounds);
  if (order == ACQUIRE) return time_fence(Libcu<cuda::memory_order_acquire, scope>(), rounds);
  if (order == RELEASE) return time_fence(Libcu<cuda::memory_order_release, scope>(), rounds);
  if (order == ACQ_REL) return time_fence(Libcu<cuda::memory_order_acq_rel, scope>(), rounds);
  return time_fence(Libcu<cuda::memory_order_seq_cst, scope>(), rounds);
}

double measure(const std::string &name, const Case &numbers) {
  long order = numbers[0], scope = numbers[1], rounds = numbers[2];
  if (scope == BLOCK) return time_scope<cuda::thread_scope_block>(name, order, rounds);
  if (scope == DEVICE) return time_scope<cuda::thread_scope_device>(name, order, rounds);
  return time_scope<cuda::thread_scope_system>(name, order, rounds);
}
