// HIP's older bfloat16, for a machine without ROCm.
#pragma once
#include <gpusync/bfloat16_bits.h>

struct hip_bfloat16 {
  unsigned short data;
  __host__ __device__ hip_bfloat16() = default;
  GPUSYNC_INLINE explicit hip_bfloat16(float value) : data(gpusync::bfloat16_of(value)) {}
  GPUSYNC_INLINE hip_bfloat16& operator=(float value) { return *this = hip_bfloat16(value); }
  GPUSYNC_INLINE operator float() const { return gpusync::float_of(data); }
  GPUSYNC_INLINE hip_bfloat16 operator-() const { return hip_bfloat16(-float(*this)); }
  GPUSYNC_ARITHMETIC(hip_bfloat16, +, hip_bfloat16(float(a) + float(b)))
  GPUSYNC_ARITHMETIC(hip_bfloat16, -, hip_bfloat16(float(a) - float(b)))
  GPUSYNC_ARITHMETIC(hip_bfloat16, *, hip_bfloat16(float(a) * float(b)))
  GPUSYNC_ARITHMETIC(hip_bfloat16, /, hip_bfloat16(float(a) / float(b)))
};
