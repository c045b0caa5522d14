// libcu++'s binary semaphore as a lock round a counter.
// A case is the blocks, their threads, one in how many threads contends, and the rounds.
#include <cuda/semaphore>

#include "harness.cuh"

using Lock = cuda::binary_semaphore<cuda::thread_scope_device>;

__global__ void create(Lock *lock) { new (lock) Lock(1); }

__global__ void count(Lock *lock, long long *counter, int every, int rounds) {
  if (threadIdx.x % every) return;
  for (int round = 0; round < rounds; round++) {
    lock->acquire();
    *counter += 1;
    lock->release();
  }
}

double measure(const std::string &, const Case &numbers) {
  long blocks = numbers[0], threads = numbers[1], every = numbers[2], rounds = numbers[3];
  long turns = blocks * threads / every * rounds, launches = 0;
  DeviceArray<char> memory(sizeof(Lock));
  DeviceArray<long long> counter(1);
  auto *lock = reinterpret_cast<Lock *>(memory.data);
  create<<<1, 1>>>(lock);
  double seconds = seconds_per_run([&] {
    count<<<blocks, threads>>>(lock, counter.data, every, rounds);
    launches++;
  });
  require(counter.read()[0] == launches * turns, "an update was lost");
  return seconds / turns;
}
