// Uses gpusync's own forms of the headers that Triton's wheel lacks. Prints what the kernels and the host get.
#include <hip/hip_bf16.h>
#include <hip/hip_bfloat16.h>
#include <hip/hip_complex.h>
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_ext.h>
#include <hip/hip_fp16.h>

#include <cstdio>

namespace cg = cooperative_groups;

template <typename T, typename Pair>
__host__ __device__ void compute(float third, float* out) {
  T a = third, b = 3;
  Pair pair = __hfma2(Pair(a, b), Pair(b, b), Pair(a, -a));
  out[0] = a, out[1] = a * b + a, out[2] = __low2float(pair), out[3] = __high2float(pair);
  out[4] = __hmax(a, b) > a, out[5] = hip_bfloat16(third) + hip_bfloat16(1.f);
}

template <typename T, typename Pair>
__global__ void narrow(float third, float* out, T* total) {
  if (threadIdx.x == 0) compute<T, Pair>(third, out);
  unsafeAtomicAdd(total, __shfl_xor(hsqrt(T(threadIdx.x * threadIdx.x)), 1));
}

template <typename T, typename Pair>
void show_narrow() {
  float *out, own[6];
  T* total;
  (void)hipMallocManaged(&out, sizeof own), (void)hipMallocManaged(&total, sizeof(T));
  *total = 0;
  hipEvent_t done;
  (void)hipEventCreate(&done);
  hipExtLaunchKernelGGL(narrow<T, Pair>, 1, 4, 0, nullptr, nullptr, done, 0, 1. / 3, out, total);
  (void)hipEventSynchronize(done);
  compute<T, Pair>(1.f / 3, own);
  for (int i = 0; i < 6; i++) printf("%.9g ", out[i] == own[i] ? out[i] : -1);
  printf("%g\n", float(*total));
}

__global__ void groups(int* out, bool meets) {
  __shared__ int tile_sums[8];
  cg::thread_block block = cg::this_thread_block();
  cg::thread_block_tile<16> tile = cg::tiled_partition<16>(block);
  int sum = block.thread_rank();
  for (int by = tile.size() / 2; by; by /= 2) sum += tile.shfl_down(sum, by);
  if (tile.thread_rank() == 0) tile_sums[tile.meta_group_rank()] = sum;
  cg::sync(block);
  if (block.thread_rank() % 5 == 2) {
    cg::coalesced_group some = cg::coalesced_threads();
    int third = some.shfl(block.thread_rank(), 2);
    if (block.thread_rank() == 7) out[blockIdx.x] = tile_sums[7] * 100 + third + some.thread_rank();
  }
  cg::grid_group grid = cg::this_grid();
  if (meets) grid.sync();
  if (grid.thread_rank() == grid.size() - 1) out[2] = out[0] + tile.meta_group_size();
}

int main(int count, char**) {
  show_narrow<half, half2>();
  show_narrow<__hip_bfloat16, __hip_bfloat162>();
  int* out;
  bool meets = count == 1;
  void* arguments[] = {&out, &meets};
  (void)hipMallocManaged(&out, 3 * sizeof(int));
  if (hipLaunchCooperativeKernel((void*)groups, 2, 128, arguments, 0, 0) || hipDeviceSynchronize()) return 2;
  hipComplex ratio = hipCdivf(make_hipComplex(-5, 10), make_hipComplex(3, 4));
  printf("%d %g %g %g\n", out[2], ratio.x, ratio.y, hipCabs(make_hipDoubleComplex(3, 4)));
}
