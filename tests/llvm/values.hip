// Kernels that use what C++ has beyond arithmetic.
#include <hip/hip_runtime.h>
#include <cassert>

struct Options { char tag; float scale[3]; int* out; };
struct Record { short id; double weights[40]; };
struct Shape { __device__ virtual int area(int side) const { return side * side; } };
struct Line : Shape { __device__ int area(int) const override { return 0; } };

__device__ int table[4] = {1, 2, 3, 4};
__device__ int* third = &table[2];
__constant__ float offset;

__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ Options doubled(Options options) { options.tag *= 2; return options; }

__global__ void language(Options options, int n) {
  int squares[8];
  for (int i = 0; i < 8; i++) squares[i] = i * i;
  Shape square;
  Line line;
  const Shape* shapes[] = {&square, &line};
  int a = 0, b = 1;
  for (int i = 0; i < n; i++) { int old = a; a = b; b = old; }
  switch (n) { case 2: a += 20; break; case 3: a += 30; [[fallthrough]]; default: a += 100; }
  int results[] = {squares[n], *third, fibonacci(n + 7), doubled(options).tag, shapes[n & 1]->area(n),
                   shapes[~n & 1]->area(n), int(options.scale[n - 1] + offset), a, b,
                   int((unsigned __int128)(0xFFFFFFFFFFFFFFFFull - n) * n >> 64)};
  memcpy(options.out, results, sizeof results);
}

__global__ void reverse(Record* records) {
  extern __shared__ Record staged[];
  staged[threadIdx.x] = records[threadIdx.x];
  __syncthreads();
  records[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}

__global__ void updates(int* counts, float* extremes) {
  int mine = blockIdx.x * blockDim.x + threadIdx.x;
  atomicSub(&counts[0], 2);
  atomicMin(&counts[1], -mine);
  atomicInc((unsigned*)&counts[2], 9);
  __hip_atomic_fetch_xor(&counts[3], mine + 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  __atomic_fetch_nand(&counts[4], -1, __ATOMIC_RELAXED);
  atomicAdd(&extremes[0], 0.5f);
  atomicMax(&extremes[1], float(mine));
  atomicAdd(&counts[5], __syncthreads_count(threadIdx.x % 4 == 0));
}

__global__ void speak(int n) {
  printf("%d %s %5.2f %lld %c%%\n", n, "apples", 1.5f, -1ll << 40, 'x');
  assert(n < 5);
}

__global__ void past_the_tile(int* out, int row) {
  __shared__ int tile[4][8];
  tile[row][threadIdx.x] = 1;
  out[threadIdx.x] = tile[row][threadIdx.x];
}

__global__ void past_a_local_array(int* out, int count) {
  int before[4] = {}, items[4], after[4] = {};
  for (int i = 0; i < count; i++) items[i] = i;
  *out = before[count & 3] + items[count & 3] + after[count & 3];
}

__device__ void set_if(bool is_wanted, int& value) { if (is_wanted) value = 7; }

// Each bit of `unset` leaves a variable without a value. Lanes may pass one on, or store it as a spare field.
__global__ void variables(int* out, int unset) {
  float sum;
  int limit, first, exponent, *target;
  if (!(unset & 1)) sum = 0;
  set_if(!(unset & 2), limit);
  if (!(unset & 4)) target = out;
  set_if(threadIdx.x == 0, first);
  for (int i = 0; i < 3; i++) sum += frexpf(i, &exponent) * 2 + exponent;
  uchar4 colour;
  colour.x = 1;
  if (!(unset & 8)) colour.z = 0;
  reinterpret_cast<uchar4*>(out + 4)[threadIdx.x] = colour;
  if (limit > 3) target[threadIdx.x] = sum + __shfl(first, 0) + colour.z;
}

__device__ float special[] = {NAN, -0.0f};
__device__ float __attribute__((ext_vector_type(2))) specials = {1, NAN};

__global__ void remainders(int* out) { out[0] = remquof(special[1] - 7, 2, &out[1]); }

__global__ void exotic(int* out) {
  if (*out) *out = __builtin_amdgcn_s_getpc() + __builtin_amdgcn_s_getreg(3);
}

typedef int Words __attribute__((ext_vector_type(4)));

__global__ void through_a_buffer(int* in, Words* out, int bytes) {
  auto buffer = __builtin_amdgcn_make_buffer_rsrc(in, 0, bytes, 0x27000);
  out[threadIdx.x] = __builtin_amdgcn_raw_buffer_load_b128(buffer, 16 * threadIdx.x, 0, 0);
}

template <typename T, int kStep> __global__ void __launch_bounds__(64) count(T* out) {
  out[threadIdx.x] = threadIdx.x * kStep + warpSize;
}
