// CUB's device-wide scan, select, histogram and radix sort. cub.txt is what an H100 prints.
#include <cub/device/device_histogram.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>

#include "digest.h"

struct IsOdd {
  __device__ bool operator()(int value) const { return value & 1; }
};

template <class Call>
void with_scratch(Call call) {
  void* scratch = nullptr;
  size_t bytes = 0;
  if (call(scratch, bytes) || cudaMalloc(&scratch, bytes) || call(scratch, bytes) || cudaFree(scratch)) exit(1);
}

int main(int count, char** words) {
  std::vector<int> host = numbers(count, words);
  int n = host.size(), *in, *out, *values, *kept;
  for (int** each : {&in, &out, &values, &kept}) cudaMalloc(each, (n + 256) * sizeof(int));
  cudaMemcpy(in, host.data(), n * sizeof(int), cudaMemcpyHostToDevice);

  with_scratch([&](void* at, size_t& size) { return cub::DeviceScan::ExclusiveSum(at, size, (unsigned*)in, (unsigned*)out, n); });
  digest("scan", out, n);

  with_scratch([&](void* at, size_t& size) { return cub::DeviceSelect::If(at, size, in, out, kept, n, IsOdd()); });
  int selected;
  cudaMemcpy(&selected, kept, sizeof selected, cudaMemcpyDeviceToHost);
  digest("select", out, selected);

  with_scratch([&](void* at, size_t& size) { return cub::DeviceHistogram::HistogramEven(at, size, in, out, 257, 0, 1 << 24, n); });
  digest("histogram", out, 256);

  with_scratch([&](void* at, size_t& size) { return cub::DeviceRadixSort::SortPairs(at, size, in, out, in, values, n); });
  digest("sorted keys", out, n);
  digest("sorted values", values, n);
}
