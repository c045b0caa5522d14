// Fault: four kernels lack a fence, an atomic update or a barrier, and all their data is volatile.
#include <cstdio>
__global__ void last_block(volatile int* partial, unsigned* ticket, int* out) {  // threadFenceReduction, fence deleted
  if (threadIdx.x) return;
  partial[blockIdx.x] = blockIdx.x + 1;
  if (atomicInc(ticket, gridDim.x) == gridDim.x - 1)
    for (int b = 0; b < gridDim.x; b++) *out += partial[b];
}
__global__ void lock_no_fence(int* lock, volatile int* d) {
  if (threadIdx.x == 0) { while (atomicCAS(lock, 0, 1)); *d += 1; atomicExch(lock, 0); }
}
__global__ void lost_update(volatile int* c) { *c += 1; }
__global__ void no_barrier(volatile int* g, int* out) { g[threadIdx.x] = threadIdx.x + 1; out[threadIdx.x] = g[63 - threadIdx.x]; }
int* zeros() { int* p; cudaMalloc(&p, 256); cudaMemset(p, 0, 256); return p; }
int main() {
  int *c = zeros(), *o = zeros(), h[2];
  last_block<<<8, 32>>>(zeros(), (unsigned*)zeros(), zeros());
  lock_no_fence<<<8, 32>>>(zeros(), zeros());
  lost_update<<<4, 64>>>(c);
  no_barrier<<<1, 64>>>(zeros(), o);
  cudaMemcpy(h, c, 4, cudaMemcpyDeviceToHost); cudaMemcpy(h + 1, o, 4, cudaMemcpyDeviceToHost);
  printf("count %d (256 wanted), out[0] %d (64 wanted)\n", h[0], h[1]);
}
