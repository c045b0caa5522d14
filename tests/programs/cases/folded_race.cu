// Fault: two races on shared variables, which nvcc optimises away.
__global__ void broadcast(int* out) { __shared__ int s; if (threadIdx.x == 0) s = 42; out[threadIdx.x] = s; }
__global__ void everyone(int* out) { __shared__ int s; s = threadIdx.x; out[threadIdx.x] = s; }
int main() { int* o; cudaMalloc(&o, 256); broadcast<<<1, 64>>>(o); everyone<<<1, 64>>>(o); cudaDeviceSynchronize(); }
