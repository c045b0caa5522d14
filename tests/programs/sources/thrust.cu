// Thrust's sorts and reductions. thrust.txt is what an H100 prints.
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>

#include "digest.h"

struct ByLowBits {
  __device__ bool operator()(int a, int b) const { return (a & 1023) < (b & 1023); }
};

int main(int count, char** words) {
  std::vector<int> host = numbers(count, words);
  thrust::device_vector<int> keys = host;
  printf("sum %lld\n", thrust::reduce(keys.begin(), keys.end(), 0LL));
  thrust::sort(keys.begin(), keys.end());
  digest("radix sort", keys.data().get(), keys.size());
  thrust::stable_sort(keys.begin(), keys.end(), ByLowBits());
  digest("merge sort", keys.data().get(), keys.size());
}
