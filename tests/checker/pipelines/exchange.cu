// block=32 cluster=2 out0=64: two blocks write to each other, and then read from each other behind an mbarrier.
#include "wrappers.cuh"

KERNEL(kernel) {
  __shared__ int inbox[32], outbox[32];
  __shared__ uint64_t ready;
  int t = threadIdx.x, peer = blockIdx.x ^ 1, value;
  if (t == 0) init(&ready, 32);
  cluster_sync();  // started
  asm volatile("st.shared::cluster.u32 [%0], %1;" ::"r"(in_peer(inbox + t, peer)), "r"(data[32 + t]) : "memory");
  cluster_sync();  // delivered
  outbox[t] = 2 * inbox[t];
  asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(in_peer(&ready, peer)) : "memory");
  asm volatile("{ .reg .pred p; L: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%0], 0; @!p bra L; }"
               ::"r"(at(&ready)) : "memory");
  asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(value) : "r"(in_peer(outbox + t, peer)) : "memory");
  out[blockIdx.x * 32 + t] = value;
  cluster_sync();  // finished
}
