// Tensor maps from each of the driver's calls, in each kind of memory, and the errors of those calls.
#include <cassert>
#include <cstdio>
#include <cstring>
#include <cuda.h>
#include <cuda_runtime.h>

constexpr int ROWS = 4, COLUMNS = 8, COUNT = ROWS * COLUMNS;
__constant__ CUtensorMap constant_map;

__global__ void sum(const __grid_constant__ CUtensorMap parameter, const CUtensorMap* global, int which, int* out) {
  __shared__ alignas(128) int tile[COUNT];
  __shared__ unsigned long long landed;
  unsigned to = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&landed);
  const CUtensorMap* map = which == 0 ? &parameter : which == 1 ? &constant_map : global;
  if (which) asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(map) : "memory");
  asm volatile(
      "mbarrier.init.shared.b64 [%2], 1; fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 _, [%2], %3;"
      "cp.async.bulk.tensor.3d.im2col.shared::cluster.global.mbarrier::complete_tx::bytes"
      "  [%0], [%1, {0, 0, 0}], [%2], {0};"
      "{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%2], 0; @!p bra AGAIN; }"
      ::"r"(to), "l"(map), "r"(barrier), "n"(sizeof tile) : "memory");
  *out = 0;
  for (int value : tile) *out += value;
#ifndef __CUDA_ARCH_FEAT_SM90_ALL
  *out = -1;
#endif
}

int main(int count, char** arguments) {
  int *ones, *twos, *out, host[COUNT], total;
  CUtensorMap map, other, *global;
  cudaMalloc(&ones, sizeof host), cudaMalloc(&twos, sizeof host), cudaMalloc(&out, 4), cudaMalloc(&global, 128);
  for (int& each : host) each = 1;
  cudaMemcpy(ones, host, sizeof host, cudaMemcpyHostToDevice);
  for (int& each : host) each = 2;
  cudaMemcpy(twos, host, sizeof host, cudaMemcpyHostToDevice);

  void* found;
  cudaDriverEntryPointQueryResult status;
  assert(!cudaGetDriverEntryPointByVersion("cuNoSuchThing", &found, 12000, 0, &status));
  assert(!found && status == cudaDriverEntryPointSymbolNotFound);
  assert(!cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 11080, 0, &status));
  assert(!found && status == cudaDriverEntryPointVersionNotSufficent);
  assert(!cudaGetDriverEntryPointByVersion(count > 1 ? arguments[1] : "cuTensorMapEncodeTiled", &found, 12000, 0));

  cuuint64_t sizes[] = {COLUMNS, ROWS, 1}, strides[] = {4 * COLUMNS, 4 * COUNT};
  cuuint32_t box[] = {3, ROWS, 1}, steps[] = {1, 1, 1};
  int corner[] = {0};
  CUresult result = ((decltype(&cuTensorMapEncodeTiled))found)(
      &other, CU_TENSOR_MAP_DATA_TYPE_INT32, 3, ones, sizes, strides, box, steps, {}, {}, {}, {});
  const char *name, *message;
  assert(!cuGetErrorName(result, &name) && !cuGetErrorString(result, &message) && !cudaGetLastError());
  printf("%s: %s\n", name, message);

  assert(!cuTensorMapEncodeIm2col(
      &map, CU_TENSOR_MAP_DATA_TYPE_INT32, 3, ones, sizes, strides, corner, corner, COLUMNS, ROWS, steps, {}, {}, {}, {}));
  other = map;
  assert(cuTensorMapReplaceAddress(&other, twos + 1) == CUDA_ERROR_INVALID_VALUE);
  assert(!cuTensorMapReplaceAddress(&other, twos));
  cudaMemcpyToSymbol(constant_map, &other, sizeof other);
  cudaMemcpy(global, &map, sizeof map, cudaMemcpyHostToDevice);
  for (int which = 0; which < 3; which++) {
    sum<<<1, 1>>>(map, global, which, out);
    cudaMemcpy(&total, out, sizeof total, cudaMemcpyDeviceToHost);
    printf("%d\n", total);
  }
}
