// The everyday part of HIP's complex numbers, for a machine without ROCm.
#pragma once
#include <hip/hip_runtime.h>

// The functions of the type C, whose parts are Real. Their names end in `f`, which may be empty.
#define GPUSYNC_COMPLEX(C, Real, f)                                                               \
  __host__ __device__ inline C make_##C(Real real, Real imaginary) { return C{real, imaginary}; } \
  __host__ __device__ inline Real hipCreal##f(C z) { return z.x; }                                \
  __host__ __device__ inline Real hipCimag##f(C z) { return z.y; }                                \
  __host__ __device__ inline Real hipCsqabs##f(C z) { return z.x * z.x + z.y * z.y; }             \
  __host__ __device__ inline Real hipCabs##f(C z) { return sqrt##f(hipCsqabs##f(z)); }            \
  __host__ __device__ inline C hipConj##f(C z) { return C{z.x, -z.y}; }                           \
  __host__ __device__ inline C hipCadd##f(C a, C b) { return C{a.x + b.x, a.y + b.y}; }           \
  __host__ __device__ inline C hipCsub##f(C a, C b) { return C{a.x - b.x, a.y - b.y}; }           \
  __host__ __device__ inline C hipCmul##f(C a, C b) {                                             \
    return C{a.x * b.x - a.y * b.y, a.y * b.x + a.x * b.y};                                       \
  }                                                                                               \
  __host__ __device__ inline C hipCdiv##f(C a, C b) {                                             \
    C product = hipCmul##f(a, hipConj##f(b));                                                     \
    return C{product.x / hipCsqabs##f(b), product.y / hipCsqabs##f(b)};                           \
  }                                                                                               \
  __host__ __device__ inline C hipCfma##f(C a, C b, C c) { return hipCadd##f(hipCmul##f(a, b), c); }

using hipFloatComplex = float2;
using hipDoubleComplex = double2;
using hipComplex = hipFloatComplex;

GPUSYNC_COMPLEX(hipFloatComplex, float, f)
GPUSYNC_COMPLEX(hipDoubleComplex, double, )

__host__ __device__ inline hipComplex make_hipComplex(float real, float imaginary) { return {real, imaginary}; }
