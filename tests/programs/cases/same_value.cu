// Fault: rows are clamped, so two warps store the same value.
__global__ void k(const int* in, int* out, int last) {
  __shared__ int tile[64];
  int row = min((int)threadIdx.x, last);
  tile[row] = in[row];
  __syncthreads();
  out[threadIdx.x] = tile[row];
}
int main() { int* p; cudaMalloc(&p, 1024); cudaMemset(p, 0, 1024); k<<<1, 64>>>(p, p + 64, 15); return cudaDeviceSynchronize(); }
