// Races that no new line between two statements can mend. Each takes an array of 256 zeros.
#define KERNEL(name) extern "C" __global__ void name(volatile int* data, int* out, int n)

KERNEL(on_one_line) { data[threadIdx.x] = threadIdx.x; out[threadIdx.x] = data[63 - threadIdx.x]; }

KERNEL(between_commas) {
  if (blockIdx.x == 0) {
    data[0] = 1, data[32] = 1;
  } else {
    int flag = data[32];
    out[0] = flag, out[1] = data[0];
  }
}

KERNEL(lock_on_one_line) {
  while (atomicCAS(out + 1, 0, 1)) {}
  __threadfence();
  int step = 1; *data = *data + step; atomicExch(out + 1, 0);
}

KERNEL(in_lockstep) {
  __shared__ volatile int s[64];
  int t = threadIdx.x;
  s[t] = t;
  __syncthreads();
  if (t < 32) { s[t] += s[t + 32]; s[t] += s[t + 16]; s[t] += s[t + 8]; }
  if (t == 0) out[0] = s[0];
}

KERNEL(under_a_guard) {
  __shared__ int s[64];
  int t = threadIdx.x;
  if (t < n) {
    s[t] = t;
    out[t] = s[t / 2];
  }
  __syncthreads();
}

KERNEL(guard_that_changes) {
  __shared__ int s[64];
  int t = threadIdx.x;
  if (t < n) {
    s[t] = t, n--;
    out[t] = s[t / 2];
  }
  __syncthreads();
}

KERNEL(guard_with_a_variable) {
  __shared__ int s[64];
  int t = threadIdx.x, mine = 0;
  if (t < n) {
    int mine = s[t] = t;
    out[t] = s[t / 2] + mine;
  }
  __syncthreads();
}

KERNEL(ragged_on_one_line) {
  __shared__ int s[64];
  if (threadIdx.x < n) { s[threadIdx.x] = threadIdx.x; out[threadIdx.x] = s[threadIdx.x / 2]; }
  __syncthreads();
}
