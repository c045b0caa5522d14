// `values NAME` uses a suspect value, and `values NAME fixed` does not.
#include <cstdio>
#include <cstring>

#include "cub/scatter.cuh"

__global__ void fill(int* out) { out[threadIdx.x] = 1; }
__global__ void move(const int* in, int* out) { out[threadIdx.x] = in[threadIdx.x]; }
__global__ void add(const int* in, int* out) { out[threadIdx.x] = in[threadIdx.x] + 1; }  // add

// nvcc loads `carry` in every thread, and then selects.
__global__ void speculated(int* x, int* out, int user) {
  __shared__ int carry;
  int t = threadIdx.x, v = x[t];
  if (t == 0) carry = x[63];  // carry write
  out[t] = v;
  if (t == user) v += carry;  // carry read
  __syncthreads();
  x[t] = v * carry;
}

// nvcc reads x, y and z with one load of 16 bytes.
template <bool READS_W> __global__ void widened(float4* p) {
  int i = threadIdx.x;
  float sum = 0;
  for (int j = 0; j < blockDim.x; j++) sum += p[j].x * p[i].x + p[j].y * p[i].y + p[j].z * (READS_W ? p[j].w : p[i].z);  // gather
  p[i].w = sum;  // scatter
}

__global__ void three(float* out) {
  __shared__ __align__(16) float s[3];
  if (threadIdx.x < 3) s[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  out[4 + threadIdx.x] = s[0] + s[1] + s[2];
}

__global__ void next(const int* in, int* out, int users) {
  int v;
  asm volatile("ld.global.s32 %0, [%1];" : "=r"(v) : "l"(in + threadIdx.x + 1));  // next
  out[threadIdx.x] = threadIdx.x < users ? v : 0;
}

__global__ void shown(const int* in, int* out, bool waits, int index) {
  out[threadIdx.x] = 1;  // shown write
  if (waits) __syncthreads();
  if (threadIdx.x == 0) printf("%d %f %d\n", out[63], 1.0, in[index]);  // shown read
}

// nvcc makes each update unconditional, and adds or subtracts 0 or multiplies by 1 where its condition is false.
__global__ void conditional(const int* in, const int* x, int* out, int k) {
  int t = threadIdx.x, v = in[t];  // conditional
  if (x[t] > k) v++;
  if (x[t] == 9) v -= k;
  if (x[t] == 8) v *= k;
  if (x[t] == 7) v *= 2;
  if (x[t] < 0) v++;
  if (x[t] & 4) v++;
  out[t] = v;
}

__global__ void picked(const int* in, const int* x, int* out, int n) {
  int t = threadIdx.x, v = in[t], zero = *(volatile const int*)x;  // picked
  if (t < n) v += zero;
  out[t] = v;
}

// The last lanes all store to one slot. The very last then stores again, which leaves no trace of the others.
__global__ void spare(int* out, int kept, bool again) {
  __shared__ int slots[32];
  int t = threadIdx.x;
  scatter(slots, min(t, 20), t);  // spare
  if (again && t == 31) *(volatile int*)&slots[20] = 0;  // again
  __syncwarp();
  if (t < kept) out[t] = slots[t];
}

int main(int count, char** words) {
  auto is = [&](const char* name) { return !strcmp(words[1], name); };
  bool fixed = count > 2, is_filled = strstr(words[1], "+filled"), is_beside = strstr(words[1], "+beside");
  words[1][strcspn(words[1], "+")] = 0;
  int *fresh, *other, *zeros, *out, host[64] = {};
  cudaMalloc(&fresh, 256), cudaMalloc(&other, 256), cudaMalloc(&zeros, 256), cudaMalloc(&out, 256);
  cudaMemset(zeros, 0, 256);
  cudaDeviceSynchronize();
  if (strstr(words[1], "overlapping")) {
    cudaStream_t apart;
    cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
    cudaMalloc(&other, 256);
    fill<<<1, 1, 0, apart>>>(other);
    *strchr(words[1], '_') = 0;
  }
  if (is("kernel")) fill<<<1, 63 + fixed>>>(fresh), add<<<1, 64>>>(fresh, out);
  if (is("upload")) cudaMemcpy(fresh, host, 255 + fixed, cudaMemcpyHostToDevice), add<<<1, 64>>>(fresh, out);
  if (is("moved") || is("copied")) {
    if (is_filled) cudaMemset(other, 0, 256), cudaDeviceSynchronize();
    cudaStream_t apart;
    cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
    if (is_beside) fill<<<1, 1, 0, apart>>>(zeros);
    fill<<<1, 63>>>(fresh);
    if (is("moved")) move<<<1, 64>>>(fresh, other);
    else cudaMemcpy(other, fresh, 256, cudaMemcpyDeviceToDevice);
    cudaDeviceSynchronize();
    add<<<1, 64 - fixed>>>(other, out);
  }
  if (is("conditional")) conditional<<<1, 64>>>(fresh, zeros, out, fixed ? 1 : -1);
  if (is("picked")) picked<<<1, 64>>>(fresh, zeros, out, !fixed);
  if (is("left-unset")) conditional<<<1, 64>>>(fixed ? zeros : fresh, zeros, other, 1), add<<<1, 64>>>(other, out);
  if (is("spare")) spare<<<1, 32>>>(out, 21 - fixed, false);
  if (is("again")) spare<<<1, fixed ? 21 : 32>>>(out, 21, true);
  if (is("speculated")) speculated<<<1, 64>>>(zeros, out, fixed ? 0 : 40);
  if (is("widened")) {
    fixed ? widened<false><<<1, 16>>>((float4*)zeros) : widened<true><<<1, 16>>>((float4*)zeros);
    three<<<1, 32>>>((float*)zeros);
  }
  if (is("stray")) next<<<1, 64>>>(zeros, out, 64 - fixed);
  if (is("printed-race")) shown<<<1, 64>>>(zeros, out, fixed, 0);
  if (is("printed-stray")) shown<<<1, 64>>>(zeros, out, true, 64 - fixed);
  if (is("printed-unset")) shown<<<1, 64>>>(fixed ? zeros : fresh, out, true, 0);
  return cudaDeviceSynchronize();
}
