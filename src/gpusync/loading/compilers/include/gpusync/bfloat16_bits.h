// Convert to and from bfloat16 with integers, since the host's libgcc may lack the routines for `__bf16`.
#pragma once
#include <gpusync/narrow_floats.h>

namespace gpusync {

GPUSYNC_INLINE unsigned short bfloat16_of(float value) {
  unsigned bits = __builtin_bit_cast(unsigned, value);
  return value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

GPUSYNC_INLINE float float_of(unsigned short bfloat16) {
  return __builtin_bit_cast(float, unsigned(bfloat16) << 16);
}

struct Bfloat16Bits {
  unsigned short bits;
  __host__ __device__ Bfloat16Bits() = default;
  GPUSYNC_INLINE explicit Bfloat16Bits(float value) : bits(bfloat16_of(value)) {}
  template <typename U>
  GPUSYNC_INLINE explicit operator U() const { return static_cast<U>(float_of(bits)); }
};

}  // namespace gpusync
