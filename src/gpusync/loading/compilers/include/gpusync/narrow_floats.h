// The types and functions that half precision and bfloat16 have alike. All arithmetic is done in float and
// rounded once, which for one operation on these formats gives the correctly rounded result.
#pragma once
#include <hip/hip_runtime.h>

#include <type_traits>

#define GPUSYNC_INLINE __host__ __device__ inline

#define GPUSYNC_ARITHMETIC(T, op, ...)                                   \
  friend GPUSYNC_INLINE T operator op(T a, T b) { return __VA_ARGS__; } \
  GPUSYNC_INLINE T& operator op##=(T b) { return *this = *this op b; }

#define GPUSYNC_COMPARISON(T, op) \
  friend GPUSYNC_INLINE bool operator op(T a, T b) { return float(a) op float(b); }

// The members of a type T that holds a Native in `data`. Raw has the same bits in its `x`.
#define GPUSYNC_SCALAR_MEMBERS(T, Native, Raw)                                          \
  Native data;                                                                          \
  __host__ __device__ T() = default;                                                    \
  GPUSYNC_INLINE T(Native value) : data(value) {}                                       \
  GPUSYNC_INLINE T(const Raw& raw) : data(__builtin_bit_cast(Native, raw.x)) {}         \
  template <typename U, typename std::enable_if<std::is_arithmetic<U>::value, int>::type = 0> \
  GPUSYNC_INLINE T(U value) : data(static_cast<Native>(value)) {}                       \
  template <typename U, typename std::enable_if<std::is_arithmetic<U>::value, int>::type = 0> \
  GPUSYNC_INLINE operator U() const { return static_cast<U>(data); }                    \
  GPUSYNC_INLINE operator Raw() const { return Raw{__builtin_bit_cast(unsigned short, data)}; } \
  GPUSYNC_ARITHMETIC(T, +, T(float(a) + float(b)))                                      \
  GPUSYNC_ARITHMETIC(T, -, T(float(a) - float(b)))                                      \
  GPUSYNC_ARITHMETIC(T, *, T(float(a) * float(b)))                                      \
  GPUSYNC_ARITHMETIC(T, /, T(float(a) / float(b)))                                      \
  GPUSYNC_COMPARISON(T, ==) GPUSYNC_COMPARISON(T, !=) GPUSYNC_COMPARISON(T, <)          \
  GPUSYNC_COMPARISON(T, <=) GPUSYNC_COMPARISON(T, >) GPUSYNC_COMPARISON(T, >=)          \
  GPUSYNC_INLINE T operator+() const { return *this; }                                  \
  GPUSYNC_INLINE T operator-() const { return T(-float(*this)); }                       \
  GPUSYNC_INLINE T& operator++() { return *this += T(1); }                              \
  GPUSYNC_INLINE T& operator--() { return *this -= T(1); }

// The members of a pair P of T.
#define GPUSYNC_PAIR_MEMBERS(P, T)                                                      \
  T x, y;                                                                               \
  __host__ __device__ P() = default;                                                    \
  GPUSYNC_INLINE P(T low, T high) : x(low), y(high) {}                                  \
  GPUSYNC_INLINE explicit P(float both) : x(both), y(both) {}                           \
  GPUSYNC_ARITHMETIC(P, +, P(a.x + b.x, a.y + b.y))                                     \
  GPUSYNC_ARITHMETIC(P, -, P(a.x - b.x, a.y - b.y))                                     \
  GPUSYNC_ARITHMETIC(P, *, P(a.x * b.x, a.y * b.y))                                     \
  GPUSYNC_ARITHMETIC(P, /, P(a.x / b.x, a.y / b.y))                                     \
  GPUSYNC_INLINE P operator-() const { return P(-x, -y); }                              \
  friend GPUSYNC_INLINE bool operator==(P a, P b) { return a.x == b.x && a.y == b.y; }  \
  friend GPUSYNC_INLINE bool operator!=(P a, P b) { return !(a == b); }

#define GPUSYNC_BINARY(T, P, name, ...)                    \
  GPUSYNC_INLINE T name(T a, T b) { return __VA_ARGS__; } \
  GPUSYNC_INLINE P name##2(P a, P b) { return P(name(a.x, b.x), name(a.y, b.y)); }

// A comparison of two values, of each half of two pairs, and of both halves at once.
#define GPUSYNC_TEST(T, P, name, ...)                                                          \
  GPUSYNC_INLINE bool __h##name(T a, T b) { return __VA_ARGS__; }                              \
  GPUSYNC_INLINE P __h##name##2(P a, P b) { return P(T(__h##name(a.x, b.x)), T(__h##name(a.y, b.y))); } \
  GPUSYNC_INLINE bool __hb##name##2(P a, P b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }

// The form that ends in "u" also holds if either value is NaN.
#define GPUSYNC_TESTS(T, P, name, op) \
  GPUSYNC_TEST(T, P, name, a op b) GPUSYNC_TEST(T, P, name##u, a != a || b != b || a op b)

#define GPUSYNC_SATURATED(T, P, name)                                                 \
  GPUSYNC_INLINE T name##_sat(T a, T b) { return gpusync::saturated(name(a, b)); }    \
  GPUSYNC_INLINE P name##2_sat(P a, P b) { return P(name##_sat(a.x, b.x), name##_sat(a.y, b.y)); }

namespace gpusync {

template <typename T>
GPUSYNC_INLINE T saturated(T value) { return T(__builtin_fminf(__builtin_fmaxf(value, 0.f), 1.f)); }

// The nearest T that is no farther from zero than `exact`, or else the nearest that is no closer.
template <typename T>
GPUSYNC_INLINE T directed(double exact, bool away_from_zero) {
  T nearest = exact;
  double excess = __builtin_fabs(double(nearest)) - __builtin_fabs(exact);
  int step = away_from_zero ? excess < 0 : -(excess > 0);
  return __builtin_bit_cast(T, static_cast<unsigned short>(__builtin_bit_cast(unsigned short, nearest) + step));
}

}  // namespace gpusync

// The conversions from and to the type U, which names call `other`, as in __int2half_rz and __half2int_rz.
#define GPUSYNC_FROM(T, word, U, other)                                                            \
  GPUSYNC_INLINE T __##other##2##word##_rn(U value) { return T(value); }                           \
  GPUSYNC_INLINE T __##other##2##word##_rz(U value) { return gpusync::directed<T>(value, false); } \
  GPUSYNC_INLINE T __##other##2##word##_rd(U value) { return gpusync::directed<T>(value, value < 0); } \
  GPUSYNC_INLINE T __##other##2##word##_ru(U value) { return gpusync::directed<T>(value, value > 0); }

#define GPUSYNC_FROM_AND_TO(T, word, U, other)                                          \
  GPUSYNC_FROM(T, word, U, other)                                                       \
  GPUSYNC_INLINE U __##word##2##other##_rn(T value) { return __builtin_rintf(value); }  \
  GPUSYNC_INLINE U __##word##2##other##_rz(T value) { return float(value); }            \
  GPUSYNC_INLINE U __##word##2##other##_rd(T value) { return __builtin_floorf(value); } \
  GPUSYNC_INLINE U __##word##2##other##_ru(T value) { return __builtin_ceilf(value); }

#define GPUSYNC_MATHS(T, P, name, ...)                                     \
  __device__ inline T h##name(T a) { float v = a; return T(__VA_ARGS__); } \
  __device__ inline P h2##name(P a) { return P(h##name(a.x), h##name(a.y)); }

#define GPUSYNC_SHUFFLE(T, Bits, name, Lane)                                               \
  __device__ inline T name(T value, Lane lane, int width = warpSize) {                     \
    return __builtin_bit_cast(T, static_cast<Bits>(name(int(__builtin_bit_cast(Bits, value)), lane, width))); \
  }                                                                                        \
  template <typename Mask>                                                                 \
  __device__ T name##_sync(Mask mask, T value, Lane lane, int width = warpSize) {          \
    int bits = __builtin_bit_cast(Bits, value);                                            \
    return __builtin_bit_cast(T, static_cast<Bits>(name##_sync(mask, bits, lane, width))); \
  }

// A value of type T moves between lanes, and is added atomically, as the unsigned Bits.
#define GPUSYNC_SHARED_VALUE(T, Bits)                                                      \
  GPUSYNC_SHUFFLE(T, Bits, __shfl, int) GPUSYNC_SHUFFLE(T, Bits, __shfl_xor, int)          \
  GPUSYNC_SHUFFLE(T, Bits, __shfl_up, unsigned) GPUSYNC_SHUFFLE(T, Bits, __shfl_down, unsigned) \
  __device__ inline T __ldg(const T* address) { return *address; }                         \
  __device__ inline T __ldca(const T* address) { return *address; }                        \
  __device__ inline T __ldcg(const T* address) { return *address; }                        \
  __device__ inline T __ldcs(const T* address) { return *address; }                        \
  __device__ inline T unsafeAtomicAdd(T* address, T amount) {                              \
    Bits* word = reinterpret_cast<Bits*>(address);                                         \
    Bits old = __hip_atomic_load(word, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);        \
    while (!__hip_atomic_compare_exchange_strong(                                          \
        word, &old, __builtin_bit_cast(Bits, __builtin_bit_cast(T, old) + amount),         \
        __ATOMIC_RELAXED, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)) {}                  \
    return __builtin_bit_cast(T, old);                                                     \
  }

// The functions of T and its pair P. Their names hold `word`, as in __float2half.
#define GPUSYNC_FUNCTIONS(T, P, word)                                                      \
  GPUSYNC_INLINE T __float2##word(float value) { return T(value); }                        \
  GPUSYNC_INLINE T __double2##word(double value) { return T(value); }                      \
  GPUSYNC_INLINE float __##word##2float(T value) { return value; }                         \
  GPUSYNC_FROM(T, word, float, float)                                                      \
  GPUSYNC_FROM_AND_TO(T, word, short, short)                                               \
  GPUSYNC_FROM_AND_TO(T, word, unsigned short, ushort)                                     \
  GPUSYNC_FROM_AND_TO(T, word, int, int)                                                   \
  GPUSYNC_FROM_AND_TO(T, word, unsigned, uint)                                             \
  GPUSYNC_FROM_AND_TO(T, word, long long, ll)                                              \
  GPUSYNC_FROM_AND_TO(T, word, unsigned long long, ull)                                    \
  GPUSYNC_INLINE short __##word##_as_short(T value) { return __builtin_bit_cast(short, value); } \
  GPUSYNC_INLINE unsigned short __##word##_as_ushort(T value) { return __##word##_as_short(value); } \
  GPUSYNC_INLINE T __short_as_##word(short bits) { return __builtin_bit_cast(T, bits); }   \
  GPUSYNC_INLINE T __ushort_as_##word(unsigned short bits) { return __builtin_bit_cast(T, bits); } \
  GPUSYNC_INLINE P make_##word##2(T low, T high) { return P(low, high); }                  \
  GPUSYNC_INLINE P __halves2##word##2(T low, T high) { return P(low, high); }              \
  GPUSYNC_INLINE P __##word##2##word##2(T value) { return P(value, value); }               \
  GPUSYNC_INLINE P __float2##word##2_rn(float value) { return P(value, value); }           \
  GPUSYNC_INLINE P __floats2##word##2_rn(float low, float high) { return P(low, high); }   \
  GPUSYNC_INLINE P __float22##word##2_rn(float2 pair) { return P(float(pair.x), float(pair.y)); } \
  GPUSYNC_INLINE float2 __##word##22float2(P pair) { return make_float2(pair.x, pair.y); } \
  GPUSYNC_INLINE T __low2##word(P pair) { return pair.x; }                                 \
  GPUSYNC_INLINE T __high2##word(P pair) { return pair.y; }                                \
  GPUSYNC_INLINE P __low2##word##2(P pair) { return P(pair.x, pair.x); }                   \
  GPUSYNC_INLINE P __high2##word##2(P pair) { return P(pair.y, pair.y); }                  \
  GPUSYNC_INLINE P __lows2##word##2(P a, P b) { return P(a.x, b.x); }                      \
  GPUSYNC_INLINE P __highs2##word##2(P a, P b) { return P(a.y, b.y); }                     \
  GPUSYNC_INLINE P __lowhigh2highlow(P pair) { return P(pair.y, pair.x); }                 \
  GPUSYNC_INLINE float __low2float(P pair) { return pair.x; }                              \
  GPUSYNC_INLINE float __high2float(P pair) { return pair.y; }                             \
  GPUSYNC_BINARY(T, P, __hadd, a + b) GPUSYNC_BINARY(T, P, __hsub, a - b)                  \
  GPUSYNC_BINARY(T, P, __hmul, a * b) GPUSYNC_BINARY(T, P, __hdiv, a / b)                  \
  GPUSYNC_BINARY(T, P, __hmax, T(__builtin_fmaxf(a, b)))                                   \
  GPUSYNC_BINARY(T, P, __hmin, T(__builtin_fminf(a, b)))                                   \
  GPUSYNC_INLINE P __h2div(P a, P b) { return a / b; }                                     \
  GPUSYNC_INLINE T __hfma(T a, T b, T c) { return T(double(a) * double(b) + double(c)); }  \
  GPUSYNC_INLINE P __hfma2(P a, P b, P c) { return P(__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)); } \
  GPUSYNC_INLINE T __hfma_sat(T a, T b, T c) { return gpusync::saturated(__hfma(a, b, c)); } \
  GPUSYNC_INLINE P __hfma2_sat(P a, P b, P c) { return P(__hfma_sat(a.x, b.x, c.x), __hfma_sat(a.y, b.y, c.y)); } \
  GPUSYNC_SATURATED(T, P, __hadd) GPUSYNC_SATURATED(T, P, __hsub) GPUSYNC_SATURATED(T, P, __hmul) \
  GPUSYNC_INLINE T __hmax_nan(T a, T b) { return a != a ? a : b != b ? b : __hmax(a, b); } \
  GPUSYNC_INLINE T __hmin_nan(T a, T b) { return a != a ? a : b != b ? b : __hmin(a, b); } \
  GPUSYNC_INLINE T __hneg(T a) { return -a; }                                              \
  GPUSYNC_INLINE P __hneg2(P a) { return -a; }                                             \
  GPUSYNC_INLINE T __habs(T a) { return T(__builtin_fabsf(a)); }                           \
  GPUSYNC_INLINE P __habs2(P a) { return P(__habs(a.x), __habs(a.y)); }                    \
  GPUSYNC_INLINE bool __hisnan(T a) { return a != a; }                                     \
  GPUSYNC_INLINE bool __hisinf(T a) { return __builtin_isinf(float(a)); }                  \
  GPUSYNC_INLINE P __hisnan2(P a) { return P(T(__hisnan(a.x)), T(__hisnan(a.y))); }        \
  GPUSYNC_INLINE P __hisinf2(P a) { return P(T(__hisinf(a.x)), T(__hisinf(a.y))); }        \
  GPUSYNC_TESTS(T, P, eq, ==) GPUSYNC_TESTS(T, P, lt, <) GPUSYNC_TESTS(T, P, le, <=)       \
  GPUSYNC_TESTS(T, P, ne, !=) GPUSYNC_TESTS(T, P, gt, >) GPUSYNC_TESTS(T, P, ge, >=)       \
  GPUSYNC_MATHS(T, P, sqrt, sqrtf(v)) GPUSYNC_MATHS(T, P, rsqrt, rsqrtf(v))                \
  GPUSYNC_MATHS(T, P, rcp, 1 / v) GPUSYNC_MATHS(T, P, exp, expf(v))                        \
  GPUSYNC_MATHS(T, P, exp2, exp2f(v)) GPUSYNC_MATHS(T, P, log, logf(v))                    \
  GPUSYNC_MATHS(T, P, log2, log2f(v)) GPUSYNC_MATHS(T, P, sin, sinf(v))                    \
  GPUSYNC_MATHS(T, P, exp10, exp10f(v)) GPUSYNC_MATHS(T, P, log10, log10f(v))              \
  GPUSYNC_MATHS(T, P, cos, cosf(v)) GPUSYNC_MATHS(T, P, floor, floorf(v))                  \
  GPUSYNC_MATHS(T, P, ceil, ceilf(v)) GPUSYNC_MATHS(T, P, trunc, truncf(v))                \
  GPUSYNC_MATHS(T, P, rint, rintf(v))                                                      \
  GPUSYNC_SHARED_VALUE(T, unsigned short) GPUSYNC_SHARED_VALUE(P, unsigned)
