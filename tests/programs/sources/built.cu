// Built in many ways by test_binaries.py. `check` is the program, and its argument names a scene.
#include <cstdio>
#include <cstring>

__global__ void reverse(int* x, bool is_fixed) {
  __shared__ int tile[64];
#ifdef __CUDA_ARCH__
  tile[threadIdx.x] = threadIdx.x + OFFSET + __CUDA_ARCH__;  // write
#endif
  if (is_fixed) __syncthreads();
  x[threadIdx.x] = tile[63 - threadIdx.x];  // read
}

// It has a name like the runtime's, and must be left alone.
extern "C" __attribute__((noinline)) int cudaOwnHelper(int x) { return x + 1; }

extern "C" int check(const char* scene) {
  int *x, first;
  cudaStream_t other;
  cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
  cudaMalloc(&x, 64 * sizeof(int));
  reverse<<<1, 64>>>(x, strcmp(scene, "barrier"));
  if (strcmp(scene, "stream")) cudaDeviceSynchronize();
  cudaMemcpyAsync(&first, x, sizeof first, cudaMemcpyDeviceToHost, other);  // copy
  cudaStreamSynchronize(other);
  if (!strcmp(scene, "texture")) cudaDestroyTextureObject(0);
  printf("%d\n", cudaOwnHelper(first));
  return strcmp(scene, "skip") ? 0 : 77;
}
