// Copies a tile from one tensor to another. The maps are fields of a struct, and the wait can be left out.
#include <cuda.h>

struct Job {
  int row;
  CUtensorMap from, to;
};

__global__ void copy_tile(const __grid_constant__ Job job, bool waits) {
  __shared__ alignas(1024) float tile[8 * 32];
  __shared__ unsigned long long landed;
  unsigned at = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&landed);
  asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");  // Only an architecture such as sm_90a has this.
  if (threadIdx.x) return;
  asm volatile(
      "mbarrier.init.shared.b64 [%2], 1; fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 _, [%2], 1024;"
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, %3}], [%2];"
      ::"r"(at), "l"(&job.from), "r"(barrier), "r"(job.row) : "memory");
  if (waits)
    asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra AGAIN; }"
                 ::"r"(barrier) : "memory");
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 0}], [%1];"
      "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(&job.to), "r"(at) : "memory");
}
