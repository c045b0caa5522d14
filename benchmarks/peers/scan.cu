// CUB's inclusive scan of int32 values. A case is their number.
#include <cub/device/device_scan.cuh>

#include "harness.cuh"

double measure(const std::string &, const Case &numbers) {
  int size = numbers[0];
  std::vector<int> values = random_bytes(size);
  DeviceArray<int> x(values), out(size);
  size_t bytes = 0;
  check(cub::DeviceScan::InclusiveSum(nullptr, bytes, x.data, out.data, size));
  DeviceArray<char> scratch(bytes);
  double seconds =
      seconds_per_run([&] { check(cub::DeviceScan::InclusiveSum(scratch.data, bytes, x.data, out.data, size)); });
  unsigned total = 0;
  for (int &value : values) value = total += value;
  require(out.read() == values, "wrong scan");
  return seconds;
}
