// Kernels of many signatures, beside host code.
#include <cuda_fp16.h>
#include <cstdio>

#ifndef SCALE
#define SCALE 2
#endif

namespace app {
__device__ int calls[2] = {10, 20};
__constant__ float weight;

struct Range { int first; long long last; };
struct Job { float* out; double gain; Range range; float bias; bool negate; };

__global__ void work(Job job, int* count) {
  for (long long i = job.range.first; i < job.range.last; i++)
    job.out[i] = (job.negate ? -1 : 1) * (job.gain * i + job.bias);
  *count = SCALE;
}

template <class T, int N>
__global__ void __launch_bounds__(64) weigh(const T* __restrict__ in,  // read (only), by all
                                            T* out) {
  out[threadIdx.x] = float(in[threadIdx.x]) * N * weight;
  atomicAdd(calls + 1, 1);
}
}  // namespace app

namespace {
__global__ void fill(int* x, int value) { x[0] = value; }
__global__ void fill(float* x, float value) { x[0] = value; }
}  // namespace

extern "C" __global__ void numbers(double out[], char a, unsigned b, size_t c, float d, half e, bool f) {
  out[0] = a, out[1] = b, out[2] = c, out[3] = d, out[4] = float(e), out[5] = f;
}

int main() {
  fill<<<1, 1>>>((int*)nullptr, 1);
  fill<<<1, 1>>>((float*)nullptr, 1.f);
  printf("done\n");
}
