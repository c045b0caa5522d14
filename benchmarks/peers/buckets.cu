// A spin lock for each bucket, round that bucket's counter.
// A case is the threads, the buckets, and how many threads in a row have the same bucket.
#include <cuda/atomic>
#include <cuda/semaphore>

#include "harness.cuh"

struct Fenced {
  int word = 0;
  __device__ void add_one(int &count) {
    while (atomicCAS(&word, 0, 1)) {}
    __threadfence();
    count += 1;
    __threadfence();
    atomicExch(&word, 0);
  }
};

// The update is inside the loop, so that a lane that has the lock does not wait for those that spin.
template <bool backs_off> struct Ordered {
  int word = 0;
  __device__ void add_one(int &count) {
    cuda::atomic_ref<int, cuda::thread_scope_device> lock(word);
    unsigned pause = 64, lanes = __activemask();
    for (bool pending = true;;) {
      if (pending && !lock.exchange(1, cuda::memory_order_acquire)) {
        count += 1;
        lock.store(0, cuda::memory_order_release);
        pending = false;
      }
      if (!__any_sync(lanes, pending)) break;
      if (backs_off) __nanosleep(pause = min(2 * pause, 4096));
    }
  }
};

struct Semaphore {
  cuda::binary_semaphore<cuda::thread_scope_device> lock{1};
  __device__ void add_one(int &count) {
    lock.acquire();
    count += 1;
    lock.release();
  }
};

template <class Lock> __global__ void create(Lock *locks) { new (locks + blockIdx.x) Lock; }

template <class Lock> __global__ void count_by_key(Lock *locks, const int *keys, int *counts) {
  int key = keys[blockIdx.x * blockDim.x + threadIdx.x];
  locks[key].add_one(counts[key]);
}

template <class Lock> double measure_with(long updates, long buckets, long run_length) {
  std::vector<int> keys(updates), wanted(buckets);
  for (long i = 0; i < updates; i++) wanted[keys[i] = scramble(i / run_length) % buckets]++;
  DeviceArray<Lock> locks(buckets);
  DeviceArray<int> on_device(keys), counts(buckets);
  create<<<buckets, 1>>>(locks.data);
  int launches = 0;
  double seconds = seconds_per_run([&] {
    count_by_key<<<updates / 256, 256>>>(locks.data, on_device.data, counts.data);
    launches++;
  });
  for (int &count : wanted) count *= launches;
  require(counts.read() == wanted, "an update was lost");
  return seconds;
}

double measure(const std::string &name, const Case &numbers) {
  auto with = name == "__threadfence" ? measure_with<Fenced>
              : name == "atomic_ref"  ? measure_with<Ordered<false>>
              : name == "back-off"    ? measure_with<Ordered<true>>
                                      : measure_with<Semaphore>;
  return with(numbers[0], numbers[1], numbers[2]);
}
