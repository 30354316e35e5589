// CUDA's vector types, its half types, and their intrinsics.
#pragma once

#include "emulator/numbers.h"

#define EMU_VECTORS(name, T)                                                    \
  struct name##1 { T x; };                                                      \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct name##3 { T x, y, z; };                                                \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##1 make_##name##1(T x) { return {x}; }                            \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMU_VECTORS(char, signed char)
EMU_VECTORS(uchar, unsigned char)
EMU_VECTORS(short, short)
EMU_VECTORS(ushort, unsigned short)
EMU_VECTORS(int, int)
EMU_VECTORS(uint, unsigned)
EMU_VECTORS(long, long)
EMU_VECTORS(ulong, unsigned long)
EMU_VECTORS(longlong, long long)
EMU_VECTORS(ulonglong, unsigned long long)
EMU_VECTORS(float, float)
EMU_VECTORS(double, double)

namespace emu {

template <typename T>
struct alignas(2 * sizeof(T)) Pair {
  Pair() = default;
  Pair(T low, T high) : x(low), y(high) {}
  Pair operator-() const { return {-x, -y}; }
  bool operator==(Pair other) const { return x == other.x && y == other.y; }
  bool operator!=(Pair other) const { return x != other.x && y != other.y; }
  T x, y;
};

#define EMU_PAIR_OPERATOR(op)                         \
  template <typename T>                               \
  Pair<T> operator op(Pair<T> a, Pair<T> b) {         \
    return {a.x op b.x, a.y op b.y};                  \
  }                                                   \
  template <typename T>                               \
  Pair<T>& operator op## = (Pair<T> & a, Pair<T> b) { \
    return a = a op b;                                \
  }
EMU_PAIR_OPERATOR(+)
EMU_PAIR_OPERATOR(-)
EMU_PAIR_OPERATOR(*)
EMU_PAIR_OPERATOR(/)

}  // namespace emu

using __half = emu::Half;
using half = __half;
using __half2 = emu::Pair<half>;
using half2 = __half2;
using __nv_bfloat16 = emu::BFloat16;
using nv_bfloat16 = __nv_bfloat16;
using __nv_bfloat162 = emu::Pair<nv_bfloat16>;
using nv_bfloat162 = __nv_bfloat162;
using __nv_fp8_e4m3 = emu::SmallFloat<uint8_t, 4, false, true>;
using __nv_fp8_e5m2 = emu::SmallFloat<uint8_t, 5, true, true>;
using __half_raw = emu::RawBits<uint16_t>;
using __nv_bfloat16_raw = __half_raw;
#define CUDART_INF_FP16 half(INFINITY)
#define CUDART_INF_BF16 nv_bfloat16(INFINITY)

using __nv_fp8_storage_t = uint8_t;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };
inline uint8_t __nv_cvt_float_to_fp8(float a, __nv_saturation_t saturates, __nv_fp8_interpretation_t kind) {
  return emu::Encode(a, {4 + kind, 3 - kind, kind == __NV_E5M2, saturates == __NV_SATFINITE});
}
inline __half_raw __nv_cvt_fp8_to_halfraw(uint8_t a, __nv_fp8_interpretation_t kind) {
  return half(emu::Decode(a, {4 + kind, 3 - kind, kind == __NV_E5M2, false}));
}

#define EMU_HALF_FUNCTION(T, name, function)                   \
  inline T h##name(T a) { return function(double(float(a))); } \
  inline emu::Pair<T> h2##name(emu::Pair<T> a) { return {h##name(a.x), h##name(a.y)}; }
#define EMU_HALF_BINARY(T, name, value)                              \
  inline T __h##name(T a, T b) { return value; }                     \
  inline emu::Pair<T> __h##name##2(emu::Pair<T> a, emu::Pair<T> b) { \
    return {__h##name(a.x, b.x), __h##name(a.y, b.y)};               \
  }
#define EMU_HALF_COMPARISON(T, name, value)                                                                        \
  inline bool __h##name(T a, T b) { return value; }                                                                \
  inline emu::Pair<T> __h##name##2(emu::Pair<T> a, emu::Pair<T> b) {                                               \
    return {__h##name(a.x, b.x), __h##name(a.y, b.y)};                                                             \
  }                                                                                                                \
  inline bool __hb##name##2(emu::Pair<T> a, emu::Pair<T> b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); } \
  inline unsigned __h##name##2_mask(emu::Pair<T> a, emu::Pair<T> b) {                                              \
    return __h##name(a.x, b.x) * 0xFFFFu | __h##name(a.y, b.y) * 0xFFFF0000u;                                      \
  }

#define EMU_HALF_TYPE(T, name)                                                                 \
  inline float __##name##2float(T a) { return a; }                                             \
  inline T __float2##name(float a) { return a; }                                               \
  inline T __float2##name##_rn(float a) { return a; }                                          \
  inline T __double2##name(double a) { return a; }                                             \
  inline T __int2##name##_rn(int a) { return a; }                                              \
  inline int __##name##2int_rn(T a) { return emu::Saturated<int>(rintf(a)); }                  \
  inline int __##name##2int_rz(T a) { return emu::Saturated<int>(float(a)); }                  \
  inline unsigned short __##name##_as_ushort(T a) { return a.__x; }                            \
  inline short __##name##_as_short(T a) { return a.__x; }                                      \
  inline T __ushort_as_##name(unsigned short a) { return emu::BitsAs<T>(a); }                  \
  inline T __short_as_##name(short a) { return emu::BitsAs<T>(a); }                            \
  inline emu::Pair<T> make_##name##2(T a, T b) { return {a, b}; }                              \
  inline emu::Pair<T> __halves2##name##2(T a, T b) { return {a, b}; }                          \
  inline emu::Pair<T> __##name##2##name##2(T a) { return {a, a}; }                             \
  inline emu::Pair<T> __float2##name##2_rn(float a) { return {a, a}; }                         \
  inline emu::Pair<T> __floats2##name##2_rn(float a, float b) { return {a, b}; }               \
  inline emu::Pair<T> __float22##name##2_rn(float2 a) { return {a.x, a.y}; }                   \
  inline float2 __##name##22float2(emu::Pair<T> a) { return {a.x, a.y}; }                      \
  inline T __low2##name(emu::Pair<T> a) { return a.x; }                                        \
  inline T __high2##name(emu::Pair<T> a) { return a.y; }                                       \
  inline float __low2float(emu::Pair<T> a) { return a.x; }                                     \
  inline float __high2float(emu::Pair<T> a) { return a.y; }                                    \
  inline T __hfma(T a, T b, T c) { return double(float(a)) * float(b) + float(c); }            \
  inline emu::Pair<T> __hfma2(emu::Pair<T> a, emu::Pair<T> b, emu::Pair<T> c) {                \
    return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};                                     \
  }                                                                                            \
  inline T __hneg(T a) { return -a; }                                                          \
  inline T __habs(T a) { return fabsf(a); }                                                    \
  inline emu::Pair<T> __hneg2(emu::Pair<T> a) { return -a; }                                   \
  inline emu::Pair<T> __habs2(emu::Pair<T> a) { return {__habs(a.x), __habs(a.y)}; }           \
  inline emu::Pair<T> __h2div(emu::Pair<T> a, emu::Pair<T> b) { return a / b; }                \
  inline bool __hisnan(T a) { return a != a; }                                                 \
  inline int __hisinf(T a) { return isinf(float(a)) ? (float(a) < 0 ? -1 : 1) : 0; }           \
  inline emu::Pair<T> __low2##name##2(emu::Pair<T> a) { return {a.x, a.x}; }                   \
  inline emu::Pair<T> __high2##name##2(emu::Pair<T> a) { return {a.y, a.y}; }                  \
  inline emu::Pair<T> __lows2##name##2(emu::Pair<T> a, emu::Pair<T> b) { return {a.x, b.x}; }  \
  inline emu::Pair<T> __highs2##name##2(emu::Pair<T> a, emu::Pair<T> b) { return {a.y, b.y}; } \
  inline emu::Pair<T> __lowhigh2highlow(emu::Pair<T> a) { return {a.y, a.x}; }                 \
  EMU_HALF_FUNCTION(T, rcp, 1 /)                                                               \
  inline T min(T a, T b) { return fminf(a, b); }                                               \
  inline T max(T a, T b) { return fmaxf(a, b); }                                               \
  EMU_HALF_BINARY(T, add, a + b)                                                               \
  EMU_HALF_BINARY(T, sub, a - b)                                                               \
  EMU_HALF_BINARY(T, mul, a* b)                                                                \
  EMU_HALF_BINARY(T, div, a / b)                                                               \
  EMU_HALF_BINARY(T, min, fminf(a, b))                                                         \
  EMU_HALF_BINARY(T, max, fmaxf(a, b))                                                         \
  EMU_HALF_COMPARISON(T, eq, a == b)                                                           \
  EMU_HALF_COMPARISON(T, ne, a<b || a> b)                                                      \
  EMU_HALF_COMPARISON(T, lt, a < b)                                                            \
  EMU_HALF_COMPARISON(T, le, a <= b)                                                           \
  EMU_HALF_COMPARISON(T, gt, a > b)                                                            \
  EMU_HALF_COMPARISON(T, ge, a >= b)                                                           \
  EMU_HALF_FUNCTION(T, exp, exp)                                                               \
  EMU_HALF_FUNCTION(T, exp2, exp2)                                                             \
  EMU_HALF_FUNCTION(T, log, log)                                                               \
  EMU_HALF_FUNCTION(T, log2, log2)                                                             \
  EMU_HALF_FUNCTION(T, sqrt, sqrt)                                                             \
  EMU_HALF_FUNCTION(T, rsqrt, rsqrt)                                                           \
  EMU_HALF_FUNCTION(T, sin, sin)                                                               \
  EMU_HALF_FUNCTION(T, cos, cos)                                                               \
  EMU_HALF_FUNCTION(T, rint, rint)                                                             \
  EMU_HALF_FUNCTION(T, floor, floor)                                                           \
  EMU_HALF_FUNCTION(T, ceil, ceil)
EMU_HALF_TYPE(half, half)
EMU_HALF_TYPE(nv_bfloat16, bfloat16)
