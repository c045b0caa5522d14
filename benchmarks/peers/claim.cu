// Give each key a place in its bucket: with an atomic each, or by counting a block's keys in shared memory first.
// A case is the number of buckets and the number of keys.
#include "harness.cuh"

constexpr int MOST_BUCKETS = 4096;

__global__ void plain(const int *keys, int *counts, int *places, int) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  places[i] = atomicAdd(counts + keys[i], 1);
}

template <int THREADS, int ITEMS>
__global__ __launch_bounds__(THREADS) void privatised(const int *keys, int *counts, int *places, int buckets) {
  __shared__ int own[MOST_BUCKETS];
  int first = blockIdx.x * THREADS * ITEMS + threadIdx.x, key[ITEMS], rank[ITEMS];
  for (int j = 0; j < ITEMS; j++) key[j] = keys[first + j * THREADS];
  for (int b = threadIdx.x; b < buckets; b += THREADS) own[b] = 0;
  __syncthreads();
  for (int j = 0; j < ITEMS; j++) rank[j] = atomicAdd(own + key[j], 1);
  __syncthreads();
  for (int b = threadIdx.x; b < buckets; b += THREADS)
    if (own[b]) own[b] = atomicAdd(counts + b, own[b]);
  __syncthreads();
  for (int j = 0; j < ITEMS; j++) places[first + j * THREADS] = own[key[j]] + rank[j];
}

double measure(const std::string &name, const Case &numbers) {
  int buckets = numbers[0], size = numbers[1];
  std::vector<int> drawn(size), starts(buckets + 1);
  for (int i = 0; i < size; i++) starts[(drawn[i] = scramble(i) % buckets) + 1]++;
  for (int b = 0; b < buckets; b++) starts[b + 1] += starts[b];
  DeviceArray<int> keys(drawn), places(size);
  auto seconds = [&](auto kernel, int threads, int items) {
    DeviceArray<int> counts(buckets);
    auto claim = [&] { kernel<<<size / (threads * items), threads>>>(keys.data, counts.data, places.data, buckets); };
    claim();
    std::vector<int> claimed = places.read();
    std::vector<bool> is_taken(size);
    for (int i = 0; i < size; i++) {
      int place = starts[drawn[i]] + claimed[i];
      require(claimed[i] >= 0 && place < starts[drawn[i] + 1] && !is_taken[place], "wrong places");
      is_taken[place] = true;
    }
    return seconds_per_run(claim);
  };
  if (name != "privatised") return seconds(plain, 256, 1);
  return std::min({seconds(privatised<256, 16>, 256, 16), seconds(privatised<512, 16>, 512, 16),
                   seconds(privatised<1024, 8>, 1024, 8), seconds(privatised<1024, 16>, 1024, 16)});
}
