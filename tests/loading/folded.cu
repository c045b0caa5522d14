// Kernels whose shared variables or stores nvcc's optimiser removes. Each is faulty unless FIXED is defined.
#ifdef FIXED
#define MEET() __syncthreads()
#else
#define MEET()
#endif

__device__ int offset = 0;

__global__ void broadcast(int* out) {
  __shared__ int s;
  if (threadIdx.x == 0) s = 42;
  MEET();
  out[threadIdx.x] = s + offset;
}

// One barrier is missing for both the variable that stays and the one that goes.
__global__ void with_a_tile(int* out) {
  __shared__ int tile[64], s;
  tile[threadIdx.x] = threadIdx.x;
  if (threadIdx.x == 0) s = 42;
  MEET();
  out[threadIdx.x] = tile[63 - threadIdx.x];
  out[64 + threadIdx.x] = s;
}

// Only the first element goes.
template <int value>
__global__ void half_of_a_pair(int* out) {
  __shared__ int pair[2];
  if (threadIdx.x == 0) pair[0] = value, pair[1] = out[99];
  MEET();
  int first = pair[0];
  __syncthreads();
  out[threadIdx.x] = first + pair[1];
}

__global__ void waived(int* out) {
  __shared__ int s;
  s = threadIdx.x;  // gpusync: allow race: each thread reads back only its own value
  out[threadIdx.x] = s;
}

#ifdef FIXED
#define WORD threadIdx.x
#else
#define WORD 0
#endif

__global__ void cancelled(int* out) {
  out[WORD] += 1;
  out[WORD] -= 1;
}

__global__ void put_back(int* out) {
  int old = out[WORD];
  out[WORD] = threadIdx.x;
  out[WORD] = old;
}

__device__ void enter(int& depth) { depth++; }
__device__ void leave(int& depth) { depth--; }

__global__ void cancelled_in_helpers(int* out) {
  enter(out[WORD]);
  leave(out[WORD]);
}

__global__ void cancelled_on_one_line(int* out) { out[WORD] ^= 1; out[WORD] ^= 1; out[64 + threadIdx.x] = 1; }

__global__ void merged(int* out) {
  int sums[2] = {};
  for (int i = 0; i < 8; i++) sums[i % 2] += i;
  out[threadIdx.x] = 0;
  out[threadIdx.x] += sums[0];
  out[threadIdx.x] += sums[1];
}

#ifdef PROGRAM
int main() {
  int* out;
  cudaMalloc(&out, 512);
  cudaMemset(out, 0, 512);
  for (int repeat = 0; repeat < 3; repeat++) broadcast<<<1, 64>>>(out);
  return cudaDeviceSynchronize();
}
#endif
