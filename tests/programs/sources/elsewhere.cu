// A second source for calls.cu, with a variable whose name that one also uses.
static __device__ int total = 2;

static __global__ void multiply(int value) { total *= value; }

int doubled_elsewhere(int value) {
  multiply<<<1, 1>>>(value);
  cudaMemcpyFromSymbol(&value, total, sizeof value);
  return value;
}
