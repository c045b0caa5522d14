// Finds the largest value and its place. Each block finds its own, and merges it into the result under a lock.
// The same text is CUDA C++ and HIP.
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define API(name) hip##name
#else
#define API(name) cuda##name
#endif

extern "C" __global__ void argmax(const int* x, int* best, int* lock) {
  __shared__ int values[256], places[256];
  int me = threadIdx.x, place = blockIdx.x * 256 + me;
  values[me] = x[place] + 12345;
  places[me] = place;
  for (int half = 128; half > 0; half /= 2) {
    __syncthreads();
    if (me < half && values[me + half] > values[me]) {
      values[me] = values[me + half];
      places[me] = places[me + half];
    }
  }
  if (me != 0) return;
  while (atomicCAS(lock, 0, 1) != 0) {}
  __threadfence();
  if (values[0] > best[0]) {
    best[0] = values[0];
    best[1] = places[0];
  }
  __threadfence();  // RELEASE
  atomicExch(lock, 0);
}

#ifndef __CUDACC_RTC__
#include <cstdlib>
#include <numeric>
#include <vector>

int main(int, char** arguments) {
  int size = atoi(arguments[1]), *x, *state, place;
  std::vector<int> values(size);
  std::iota(values.begin(), values.end(), 0);
  if (API(Malloc)(&x, size * sizeof(int)) || API(Malloc)(&state, 3 * sizeof(int))) return 1;
  if (API(Memcpy)(x, values.data(), size * sizeof(int), API(MemcpyHostToDevice))) return 1;
  if (API(Memset)(state, 0, 3 * sizeof(int))) return 1;
  argmax<<<size / 256, 256>>>(x, state, state + 2);
  return API(Memcpy)(&place, state + 1, sizeof(int), API(MemcpyDeviceToHost)) || place != size - 1;
}
#endif
