// Fault: with -DLOST the signal is dropped. CLOCK is 0 for a plain spin, and 1 or 2 for a watchdog.
#include <cstdio>
__device__ long long now() { long long t = 0; if (CLOCK == 1) t = clock64(); if (CLOCK == 2) asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t)); return t; }
__global__ void k(int* flag, int* data) {
  if (blockIdx.x == 1) {
    data[0] = 7;
#ifndef LOST
    asm volatile("st.release.gpu.s32 [%0], 1;" ::"l"(flag) : "memory");
#endif
    return;
  }
  long long start = now();
  for (int seen = 0; !seen;) {
    asm volatile("ld.acquire.gpu.s32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
    if (CLOCK && now() - start > 200000000000LL) { printf("timed out\n"); __trap(); }
  }
  data[1] = data[0];
}
int main() { int* p; cudaMalloc(&p, 256); cudaMemset(p, 0, 256); k<<<2, 1>>>(p, p + 32); return cudaDeviceSynchronize(); }
