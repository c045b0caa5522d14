// Correct: only thread 0 touches `carry` before the barrier, but nvcc loads it in every thread and selects.
__global__ void k(const int* x, int* o) {
  __shared__ int carry;
  int t = threadIdx.x, v = x[t];
  if (t == 0) carry = x[64];
  o[64 + t] = v;
  if (t == 0) v += carry;
  __syncthreads();
  o[t] = v * carry;
}
int main() { int *x, *o; cudaMalloc(&x, 1024); cudaMalloc(&o, 1024); cudaMemset(x, 0, 1024); k<<<1, 64>>>(x, o); cudaDeviceSynchronize(); }
