// Frees stream-ordered memory too early, unless it is given an argument. It has only the default stream.
__global__ void fill(int* out) { out[threadIdx.x] = 1; }  // fill

int main(int count, char**) {
  int* data;
  cudaMallocAsync(&data, 32 * sizeof(int), 0);
  cudaDeviceSynchronize();
  fill<<<1, 32>>>(data);
  if (count > 1) cudaDeviceSynchronize();
  cudaFree(data);  // free
}
