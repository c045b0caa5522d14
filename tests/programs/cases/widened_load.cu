// Correct: nvcc reads three floats with one 16-byte load, whose unused fourth word races or is out of range.
__global__ void potential(float4* p, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (int j = 0; j < n; j++) sum += p[j].x * p[i].x + p[j].y * p[i].y + p[j].z * p[i].z;
  p[i].w = sum;  // nobody reads .w
}
__global__ void three(float* o) {
  __shared__ __align__(16) float s[3];
  if (threadIdx.x < 3) s[threadIdx.x] = o[threadIdx.x];
  __syncthreads();
  o[4 + threadIdx.x] = s[0] + s[1] + s[2];
}
int main() { float4* p; cudaMalloc(&p, 1024); cudaMemset(p, 0, 1024); potential<<<2, 32>>>(p, 64); three<<<1, 64>>>((float*)p); cudaDeviceSynchronize(); }
