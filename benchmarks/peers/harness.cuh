// What every CUDA C++ peer shares: its command line, its stopwatch and its arrays.
//
// A peer is run as `program NAME CASE...`, where a case is numbers joined by commas. It defines `measure`.
#pragma once
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

using Case = std::vector<long>;

// The seconds that the peer `name` takes on a case, or NAN if it has no way to do it.
double measure(const std::string &name, const Case &numbers);

inline void require(bool holds, const char *problem) {
  if (!holds) {
    std::fprintf(stderr, "%s\n", problem);
    std::exit(1);
  }
}

inline void check(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

// The twin of gpusync.bench.timing.seconds_per_run.
template <class Run> double seconds_per_run(Run run) {
  auto batch = [&](int runs) {
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < runs; i++) run();
    check(cudaGetLastError());
    check(cudaDeviceSynchronize());
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / runs;
  };
  batch(1);
  int runs = 1;
  while (batch(runs) * runs < 0.01) runs *= 2;
  double samples[5];
  for (double &sample : samples) sample = batch(runs);
  std::sort(samples, samples + 5);
  return samples[2];
}

template <class T> struct DeviceArray {
  T *data;
  size_t size;

  explicit DeviceArray(size_t size) : size(size) {
    check(cudaMalloc(&data, size * sizeof(T)));
    check(cudaMemset(data, 0, size * sizeof(T)));
  }
  explicit DeviceArray(const std::vector<T> &values) : DeviceArray(values.size()) {
    check(cudaMemcpy(data, values.data(), size * sizeof(T), cudaMemcpyDefault));
  }
  DeviceArray(const DeviceArray &) = delete;
  ~DeviceArray() { cudaFree(data); }

  std::vector<T> read() const {
    std::vector<T> values(size);
    check(cudaMemcpy(values.data(), data, size * sizeof(T), cudaMemcpyDefault));
    return values;
  }
};

// SplitMix64's output function.
inline unsigned long long scramble(unsigned long long x) {
  x = (x + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

inline std::vector<int> random_bytes(size_t size) {
  std::vector<int> values(size);
  for (size_t i = 0; i < size; i++) values[i] = scramble(i) & 255;
  return values;
}

int main(int count, char **words) {
  require(count > 1, "usage: program NAME CASE...");
  std::printf("seconds");
  for (int i = 2; i < count; i++) {
    Case numbers;
    std::stringstream text(words[i]);
    for (std::string number; std::getline(text, number, ',');) numbers.push_back(std::stol(number));
    std::printf(" %g", measure(words[1], numbers));
  }
  std::printf("\n");
}
