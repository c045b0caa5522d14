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

__global__ void send(volatile int* words, bool is_fenced) {
  words[0] = 1;  // send
  if (is_fenced) __threadfence();
  words[1] = 1;
}

__global__ void receive(volatile int* words, int* out) {
  while (!words[1]) {}
  __threadfence();
  *out = words[0];  // receive
}

// The launches overlap, and a copy to or from pageable memory is issued between them.
static int hand_over(int* x, cudaStream_t other, bool uploads, bool is_fenced) {
  int word = 0;
  cudaMemset(x, 0, 4 * sizeof(int));
  cudaDeviceSynchronize();
  send<<<1, 1>>>(x, is_fenced);
  if (uploads) cudaMemcpyAsync(x + 3, &word, sizeof word, cudaMemcpyHostToDevice);
  else cudaMemcpyAsync(&word, x + 3, sizeof word, cudaMemcpyDeviceToHost);
  receive<<<1, 1, 0, other>>>(x, x + 2);
  return cudaDeviceSynchronize();
}

// It has a name like the runtime's, and must be left alone.
extern "C" __attribute__((noinline)) int cudaOwnHelper(int x) { return x + 1; }

extern "C" int check(const char* scene) {
  int *x, first;
  cudaStream_t other;
  cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
  cudaMalloc(&x, 64 * sizeof(int));
  if (strstr(scene, "load")) return hand_over(x, other, strstr(scene, "upload"), strstr(scene, "fenced"));
  reverse<<<1, 64>>>(x, strcmp(scene, "barrier"));
  if (strcmp(scene, "stream")) cudaDeviceSynchronize();
  cudaMemcpyAsync(&first, x, sizeof first, cudaMemcpyDeviceToHost, other);  // copy
  cudaStreamSynchronize(other);
  if (!strcmp(scene, "texture")) cudaDestroyTextureObject(0);
  printf("%d\n", cudaOwnHelper(first));
  return strcmp(scene, "skip") ? 0 : 77;
}
