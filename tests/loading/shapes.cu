// In each kernel, both warps write one element of an array.
#define SIDE 4
constexpr int PADDING = 1;

__device__ long long counts[2][3];

struct Empty {};

__global__ void padded(int* out) {
  __shared__ __align__(16) short other[64], tile[SIDE][SIDE + PADDING];
  tile[2][1] = other[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x % 4][1] + other[threadIdx.x / 2];
}

__global__ void by_vectors(int4* out) {
  __shared__ alignas(16) float tile[64];
  ((int4*)tile)[3] = out[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = ((int4*)tile)[threadIdx.x / 4];
}

__global__ void in_global_memory(int* out, Empty tag) { counts[1][2] = threadIdx.x; }

template <int N>
__global__ void of_unknown_shape(int* out) {
  __shared__ int rows[N][N];
  rows[1][1] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = rows[threadIdx.x % N][1];
}

template __global__ void of_unknown_shape<4>(int*);
