// Each kernel tries one rule of the PTX ISA. test_isa_rules.py has the launches and the verdicts.
#include <cooperative_groups.h>
#include <cuda_pipeline.h>
namespace cg = cooperative_groups;
#define KERNEL extern "C" __global__ void

// Distributed shared memory: the owner must have started, and must not have exited.
KERNEL dsm_before_start(int* out) {  // no cluster.sync() before the remote write
  __shared__ int s[32]; auto c = cg::this_cluster();
  c.map_shared_rank(s, c.block_rank() ^ 1)[threadIdx.x] = threadIdx.x;
  c.sync();
  out[blockIdx.x * 32 + threadIdx.x] = s[threadIdx.x];
}

KERNEL dsm_after_exit(int* out, int reader) {  // no cluster.sync() after the remote read
  __shared__ int s[32]; auto c = cg::this_cluster();
  s[threadIdx.x] = threadIdx.x;
  c.sync();
  if (c.block_rank() == reader) out[threadIdx.x] = c.map_shared_rank(s, reader ^ 1)[threadIdx.x];
}

KERNEL dsm_after_exit_busy(int* out, int reader) {  // the owner has more to do before it exits
  __shared__ int s[32]; auto c = cg::this_cluster();
  s[threadIdx.x] = threadIdx.x;
  c.sync();
  if (c.block_rank() == reader) out[threadIdx.x] = c.map_shared_rank(s, reader ^ 1)[threadIdx.x];
  for (int i = 0; i < 20; i++) __syncthreads();
}

KERNEL async_own_read(int* out) {
  __shared__ int s[32];
  __pipeline_memcpy_async(&s[threadIdx.x], &out[threadIdx.x], 4); __pipeline_commit();
  out[32 + threadIdx.x] = s[threadIdx.x];
  __pipeline_wait_prior(0);
}

KERNEL async_own_source_write(int* out) {
  __shared__ int s[32];
  __pipeline_memcpy_async(&s[threadIdx.x], &out[threadIdx.x], 4); __pipeline_commit();
  out[threadIdx.x] = 5;
  __pipeline_wait_prior(0);
  out[32 + threadIdx.x] = s[threadIdx.x];
}

KERNEL async_twice(int* out) {
  __shared__ int s[32];
  __pipeline_memcpy_async(&s[threadIdx.x], &out[threadIdx.x], 4);
  __pipeline_memcpy_async(&s[threadIdx.x], &out[32 + threadIdx.x], 4); __pipeline_commit();
  __pipeline_wait_prior(0);
  out[threadIdx.x] = s[threadIdx.x];
}

KERNEL ldg_own_write(int* out) {
  int before = __ldg(&out[threadIdx.x]);
  out[threadIdx.x] = before + 1;
  asm volatile("" ::: "memory");
  int after; asm volatile("ld.global.nc.s32 %0, [%1];" : "=r"(after) : "l"(out + threadIdx.x) : "memory");
  out[32 + threadIdx.x] = after;
}

KERNEL red_mixed_with_sync(int* out) {
  int n = 0;
  if (threadIdx.x < 32) asm volatile("{.reg .pred p; setp.eq.u32 p, 1, 1; barrier.red.popc.u32 %0, 1, 64, p;}" : "=r"(n));
  else asm volatile("barrier.sync 1, 64;");
  out[threadIdx.x] = n;
}

KERNEL cluster_aligned_divergent(int* out) {
  if (threadIdx.x & 1) { out[threadIdx.x + 32 * blockIdx.x] = 1; asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned; // a" ::: "memory"); }
  else { asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned; // b" ::: "memory"); out[threadIdx.x + 32 * blockIdx.x] = 2; }
}

KERNEL mbarrier_uninitialised(int* out) {
  __shared__ unsigned long long bar;
  unsigned a = __cvta_generic_to_shared(&bar); unsigned long long st;
  asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(st) : "r"(a) : "memory");
  asm volatile("{.reg .pred p; L: mbarrier.test_wait.shared.b64 p, [%0], %1; @!p bra L;}" :: "r"(a), "l"(st) : "memory");
  out[threadIdx.x] = 1;
}

KERNEL mbarrier_too_many(int* out) {  // initialised for 32, and 64 arrive; nothing else is shared
  __shared__ unsigned long long bar;
  unsigned a = __cvta_generic_to_shared(&bar); unsigned long long st;
  if (!threadIdx.x) asm volatile("mbarrier.init.shared.b64 [%0], 32;" :: "r"(a) : "memory");
  __syncthreads();
  asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(st) : "r"(a) : "memory");
  out[threadIdx.x] = 1;
}

KERNEL volatile_mixed_size(int* out) {  // 8.2.4: a vector access is a set of scalar ones
  if (blockIdx.x == 0) asm volatile("st.relaxed.gpu.global.v2.u32 [%0], {1, 2};" :: "l"(out) : "memory");
  else { int x; asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(x) : "l"(out + 1) : "memory"); out[8] = x; }
}

KERNEL exit_publishes(int* out) {  // a warp writes and returns without reaching the barrier
  __shared__ int s;
  if (threadIdx.x >= 32) { if (threadIdx.x == 32) s = 7; return; }
  __syncthreads();
  out[threadIdx.x] = s;
}

KERNEL bulk_then_syncthreads(int* out) {  // no wait on the mbarrier at all
  __shared__ alignas(16) int s[32]; __shared__ unsigned long long bar;
  unsigned a = __cvta_generic_to_shared(&bar), to = __cvta_generic_to_shared(s);
  if (!threadIdx.x) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(a) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;" :: "r"(a) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 128, [%2];" :: "r"(to), "l"(out), "r"(a) : "memory");
  }
  __syncthreads();
  out[32 + threadIdx.x] = s[threadIdx.x];
}

// An exchange by st.async, and then a wait with the default scope.
KERNEL st_async_default_wait(int* out) {
  __shared__ int s[2]; __shared__ unsigned long long bar; auto c = cg::this_cluster();
  unsigned a = __cvta_generic_to_shared(&bar), to = __cvta_generic_to_shared(&s[c.block_rank()]);
  if (!threadIdx.x) { asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(a) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 8;" :: "r"(a) : "memory"); }
  c.sync();
  if (threadIdx.x < 2) { unsigned ra, rt;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(ra) : "r"(a), "r"(threadIdx.x));
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(rt) : "r"(to), "r"(threadIdx.x));
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];" :: "r"(rt), "r"(3), "r"(ra) : "memory"); }
  asm volatile("{.reg .pred p; L: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], 0; @!p bra L;}" :: "r"(a) : "memory");
  out[blockIdx.x * 32 + threadIdx.x] = s[0] + s[1];
  c.sync();
}
