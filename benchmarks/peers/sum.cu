// CUB's sum of int32 values. A case is their number.
#include <cub/device/device_reduce.cuh>
#include <numeric>

#include "harness.cuh"

double measure(const std::string &, const Case &numbers) {
  int size = numbers[0];
  std::vector<int> values = random_bytes(size);
  DeviceArray<int> x(values), out(1);
  size_t bytes = 0;
  check(cub::DeviceReduce::Sum(nullptr, bytes, x.data, out.data, size));
  DeviceArray<char> scratch(bytes);
  double seconds =
      seconds_per_run([&] { check(cub::DeviceReduce::Sum(scratch.data, bytes, x.data, out.data, size)); });
  require(unsigned(out.read()[0]) == std::accumulate(values.begin(), values.end(), 0u), "wrong sum");
  return seconds;
}
