#include <hip/hip_runtime.h>

// Each array has 2048 zeros.
#define KERNEL(name) extern "C" __global__ void name(int* data, int* flag, int* out)
