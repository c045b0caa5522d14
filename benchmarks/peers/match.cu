// The hardware's match.any. A case is the keys' bits, how many they are drawn from, the blocks and the rounds.
#include "harness.cuh"

constexpr int THREADS = 256, KEYS = 4;

// Each round flips the same bits of every key, which leaves the answer as it was.
template <class Key> __global__ void match(const Key *keys, unsigned *out, unsigned rounds) {
  int i = blockIdx.x * THREADS + threadIdx.x;
  Key mine[KEYS];
  for (int k = 0; k < KEYS; k++) mine[k] = keys[k * gridDim.x * THREADS + i];
  unsigned total = 0;
  for (unsigned round = 0; round < rounds; round++)
    for (int k = 0; k < KEYS; k++) total += __match_any_sync(~0u, mine[k] ^ round);
  out[i] = total;
}

template <class Key> double time_match(int bits, long distinct, int blocks, unsigned rounds) {
  size_t threads = blocks * THREADS;
  std::vector<Key> keys(KEYS * threads);
  std::vector<unsigned> wanted(threads);
  for (size_t i = 0; i < keys.size(); i++)
    keys[i] = bits < 32 ? scramble(i) % distinct : scramble(scramble(i) % distinct);
  for (size_t i = 0; i < keys.size(); i++)
    for (int lane = 0; lane < 32; lane++)
      wanted[i % threads] += (keys[i] == keys[i / 32 * 32 + lane]) * rounds << lane;
  DeviceArray<Key> x(keys);
  DeviceArray<unsigned> out(threads);
  double seconds = seconds_per_run([&] { match<<<blocks, THREADS>>>(x.data, out.data, rounds); });
  require(out.read() == wanted, "wrong masks");
  int multiprocessors;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
  return seconds * multiprocessors / (keys.size() / 32 * rounds);
}

double measure(const std::string &, const Case &numbers) {
  auto time = numbers[0] == 64 ? time_match<unsigned long long> : time_match<unsigned>;
  return time(numbers[0], numbers[1], numbers[2], numbers[3]);
}
