// The everyday part of HIP's half precision, for a machine without ROCm.
#pragma once
#include <gpusync/narrow_floats.h>

struct __half_raw {
  unsigned short x;
};

struct __half {
  GPUSYNC_SCALAR_MEMBERS(__half, _Float16, __half_raw)
};

struct alignas(4) __half2 {
  GPUSYNC_PAIR_MEMBERS(__half2, __half)
};

using half = __half;
using half2 = __half2;

GPUSYNC_FUNCTIONS(__half, __half2, half)
