// A store and then a fence, in one warp. A case is gpusync's order, its scope, and the rounds.
#include <cuda/atomic>
#include <cuda/ptx>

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

// The fence that was asked for and no stronger, which cuda::atomic_thread_fence does not give.
template <cuda::memory_order order, cuda::thread_scope scope> struct Ptx {
  template <class Scope> __device__ void at(Scope ptx_scope) const {
#if __CUDA_ARCH__ >= 900
    if constexpr (order == cuda::memory_order_acquire) cuda::ptx::fence(cuda::ptx::sem_acquire, ptx_scope);
    if constexpr (order == cuda::memory_order_release) cuda::ptx::fence(cuda::ptx::sem_release, ptx_scope);
    if constexpr (order == cuda::memory_order_acq_rel) cuda::ptx::fence(cuda::ptx::sem_acq_rel, ptx_scope);
#else  // Older chips have no one-way fences.
    if constexpr (order != cuda::memory_order_seq_cst) cuda::ptx::fence(cuda::ptx::sem_acq_rel, ptx_scope);
#endif
    if constexpr (order == cuda::memory_order_seq_cst) cuda::ptx::fence(cuda::ptx::sem_sc, ptx_scope);
  }
  __device__ void operator()() const {
    if (scope == cuda::thread_scope_block) at(cuda::ptx::scope_cta);
    if (scope == cuda::thread_scope_device) at(cuda::ptx::scope_gpu);
    if (scope == cuda::thread_scope_system) at(cuda::ptx::scope_sys);
  }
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

template <template <cuda::memory_order, cuda::thread_scope> class Fence, cuda::thread_scope scope>
double time_order(long order, int rounds) {
  if (order == ACQUIRE) return time_fence(Fence<cuda::memory_order_acquire, scope>(), rounds);
  if (order == RELEASE) return time_fence(Fence<cuda::memory_order_release, scope>(), rounds);
  if (order == ACQ_REL) return time_fence(Fence<cuda::memory_order_acq_rel, scope>(), rounds);
  return time_fence(Fence<cuda::memory_order_seq_cst, scope>(), rounds);
}

template <cuda::thread_scope scope> double time_scope(const std::string &name, long order, int rounds) {
  if (name == "__threadfence") return time_fence(Threadfence<scope>(), rounds);
  if (name == "ptx::fence") return time_order<Ptx, scope>(order, rounds);
  return time_order<Libcu, scope>(order, rounds);
}

double measure(const std::string &name, const Case &numbers) {
  long order = numbers[0], scope = numbers[1], rounds = numbers[2];
  if (scope == BLOCK) return time_scope<cuda::thread_scope_block>(name, order, rounds);
  if (scope == DEVICE) return time_scope<cuda::thread_scope_device>(name, order, rounds);
  return time_scope<cuda::thread_scope_system>(name, order, rounds);
}
