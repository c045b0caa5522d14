// The everyday part of HIP's bfloat16, for a machine without ROCm.
#pragma once
#include <gpusync/narrow_floats.h>
#include <gpusync/bfloat16_bits.h>

struct __hip_bfloat16_raw {
  unsigned short x;
};

struct __hip_bfloat16 {
  GPUSYNC_SCALAR_MEMBERS(__hip_bfloat16, gpusync::Bfloat16Bits, __hip_bfloat16_raw)
};

struct alignas(4) __hip_bfloat162 {
  GPUSYNC_PAIR_MEMBERS(__hip_bfloat162, __hip_bfloat16)
};

GPUSYNC_FUNCTIONS(__hip_bfloat16, __hip_bfloat162, bfloat16)
