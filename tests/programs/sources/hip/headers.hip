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

// Halves are two apart from 2048 on, and 65504 is the largest.
__global__ void roundings(float* out) {
  half nan = __ushort_as_half(0x7e00), neighbour = __shfl_xor_sync(3ull, half(threadIdx.x + 4), 1);
  if (threadIdx.x) return;
  *out++ = __short2half_rz(2049), *out++ = __ll2half_ru(2049), *out++ = __float2half_rd(-2048.5f);
  *out++ = __int2half_ru(-2049), *out++ = __uint2half_rz(1 << 20);
  *out++ = __half2ushort_rn(half(2.5)), *out++ = __half2ll_rd(half(-2.5)), *out++ = __half2uint_ru(half(2.25));
  *out++ = __hltu(nan, half(0)), *out++ = __hblt2(half2(0, 2), half2(1, 1));
  *out++ = __hadd_sat(half(1), half(1)), *out++ = __hisnan(__hmax_nan(half(1), nan)), *out++ = neighbour;
}

// Lane 9 is in the odd half of the second tile of 8 lanes, and in the second tile of 4 of the odd lanes.
__global__ void partitions(float* out) {
  int lane = threadIdx.x;
  cg::coalesced_group side = cg::binary_partition(cg::tiled_partition<8>(cg::this_thread_block()), lane % 2);
  int rank = side.shfl(side.thread_rank(), 2), votes = side.ballot(lane != 13), alike = side.match_any(lane / 4);
  if (lane % 2 == 0) return;
  cg::coalesced_group four = cg::tiled_partition(cg::coalesced_threads(), 4);
  int first = four.shfl(lane, 0);
  if (lane != 9) return;
  *out++ = rank, *out++ = votes, *out++ = four.meta_group_rank(), *out++ = four.meta_group_size();
  *out++ = alike, *out++ = first;
}

void show(void (*kernel)(float*), int threads, int values) {
  float* out;
  (void)hipMallocManaged(&out, values * sizeof(float));
  kernel<<<1, threads>>>(out);
  (void)hipDeviceSynchronize();
  for (int i = 0; i < values; i++) printf("%g%c", out[i], i + 1 < values ? ' ' : '\n');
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
  show(roundings, 2, 13);
  show(partitions, 24, 6);
}
