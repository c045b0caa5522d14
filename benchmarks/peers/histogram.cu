// CUB's histogram of int32 keys in 256 bins. A case is the number of keys.
#include <cub/device/device_histogram.cuh>

#include "harness.cuh"

double measure(const std::string &, const Case &numbers) {
  int size = numbers[0];
  std::vector<int> keys = random_bytes(size), wanted(256);
  DeviceArray<int> x(keys), counts(256);
  size_t bytes = 0;
  auto histogram = [&](void *scratch) {
    check(cub::DeviceHistogram::HistogramEven(scratch, bytes, x.data, counts.data, 257, 0, 256, size));
  };
  histogram(nullptr);
  DeviceArray<char> scratch(bytes);
  double seconds = seconds_per_run([&] { histogram(scratch.data); });
  for (int key : keys) wanted[key]++;
  require(counts.read() == wanted, "wrong counts");
  return seconds;
}
