// Fault: thread 0 arrives at a grid barrier for its block before thread 183 has added its part.
// WORK says how much unrelated work comes first.
__device__ void meet(int* count, int goal) {
#ifdef FIXED
  __syncthreads();
#endif
  if (threadIdx.x == 0) {
    asm volatile("fence.acq_rel.gpu; red.relaxed.gpu.global.add.s32 [%0], 1;" ::"l"(count) : "memory");
    for (int seen = 0; seen < goal;) asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(count) : "memory");
  }
  __syncthreads();
}
__global__ void k(int* count, int* sum, int* out) {
  __shared__ int tally;
  if (threadIdx.x == 0) tally = 0;
  __syncthreads();
  for (int i = 0; i < WORK; i++) atomicAdd(&tally, 1);
  __syncthreads();
  if (threadIdx.x == 183) atomicAdd(sum, tally);
  meet(count, gridDim.x);
  if (threadIdx.x == 183) out[blockIdx.x] = *sum;
}
int main() { int* p; cudaMalloc(&p, 1024); cudaMemset(p, 0, 1024); k<<<3, 1024>>>(p, p + 64, p + 128); return cudaDeviceSynchronize(); }
