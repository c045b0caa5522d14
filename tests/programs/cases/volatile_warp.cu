// Fault: a reduction expects a warp to run in lockstep, and its inputs are all zero.
__global__ void k(const int* x, int* out) {
  __shared__ volatile int s[64];
  int t = threadIdx.x;
  s[t] = x[t]; __syncthreads();
  if (t < 32) { s[t] += s[t+32]; s[t] += s[t+16]; s[t] += s[t+8]; s[t] += s[t+4]; s[t] += s[t+2]; s[t] += s[t+1]; }
  if (t == 0) *out = s[0];
}
int main() { int* p; cudaMalloc(&p, 512); cudaMemset(p, 0, 512); k<<<1, 64>>>(p, p + 64); cudaDeviceSynchronize(); }
