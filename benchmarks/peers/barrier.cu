// Cooperative groups' grid barrier. A case is the blocks, their threads, the rounds,
// and a number that only gpusync uses.
#include <cooperative_groups.h>

#include "harness.cuh"

// With `checked`, each block also passes a word to another across every barrier.
template <bool checked> __global__ void meet(int *notes, int *errors, int rounds) {
  auto grid = cooperative_groups::this_grid();
  for (int round = 0; round < rounds; round++) {
    int *row = notes + round % 2 * gridDim.x;
    if (checked && threadIdx.x == 0) row[blockIdx.x] = round;
    grid.sync();
    if (checked && threadIdx.x == blockDim.x - 1 && row[(blockIdx.x + round) % gridDim.x] != round) *errors = 1;
  }
}

double measure(const std::string &, const Case &numbers) {
  int blocks = numbers[0], threads = numbers[1], rounds = numbers[2];
  int each, multiprocessors;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, meet<true>, threads, 0));
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
  if (blocks > each * multiprocessors) return NAN;
  DeviceArray<int> notes(2 * blocks), errors(1);
  void *arguments[] = {&notes.data, &errors.data, &rounds};
  check(cudaLaunchCooperativeKernel(meet<true>, blocks, threads, arguments));
  require(errors.read()[0] == 0, "a block passed the barrier early");
  return seconds_per_run([&] { check(cudaLaunchCooperativeKernel(meet<false>, blocks, threads, arguments)); }) /
         rounds;
}
