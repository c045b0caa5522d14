// CUB's lanes all store the items that they drop in one slot, as in `DeviceRunLengthEncode::NonTrivialRuns`.
// With an argument, that slot is among those whose items are kept.
#include <cub/warp/warp_exchange.cuh>

__global__ void compact(int* out, int kept) {
  using Exchange = cub::WarpExchange<int, 2>;
  __shared__ Exchange::TempStorage storage;
  int t = threadIdx.x, items[2] = {2 * t, 2 * t + 1}, ranks[2] = {t < 20 ? t : 20, 20};
  Exchange(storage).ScatterToStriped(items, ranks);  // scatter
  if (t < kept) out[t] = items[0];
}

int main(int count, char**) {
  int* out;
  cudaMalloc(&out, 128);
  compact<<<1, 32>>>(out, 19 + count);
  return cudaDeviceSynchronize();
}
