// What nvcc gives a `.cu` file without any include.
#pragma once

#include <algorithm>
#include <utility>

#include "emulator/cuda_host.h"

// The rewriter looks for these five, and takes them out.
#define __global__ __global__
#define __device__ __device__
#define __shared__ __shared__
#define __host__ __host__
#define __constant__ __constant__
#define __managed__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition)

#define EMU_CUDA_FILE

// These are other names of the runtime's variables. Through a reference, each use would be checked.
extern const emu::Index threadIdx asm("_ZN3emu12thread_indexE"), blockIdx asm("_ZN3emu11block_indexE");
extern const emu::Index blockDim asm("_ZN3emu10block_sizeE"), gridDim asm("_ZN3emu9grid_sizeE");
constexpr int warpSize = 32;

inline void __syncthreads() { emu::Barrier(); }
inline int __syncthreads_count(int vote) { return emu::Barrier(vote); }
inline int __syncthreads_or(int vote) { return emu::Barrier(vote) != 0; }
inline int __syncthreads_and(int vote) { return emu::Barrier(!vote) == 0; }
inline void __threadfence() { emu::ThreadFence(); }
inline void __threadfence_block() { emu::ThreadFence(); }
inline void __threadfence_system() { emu::ThreadFence(); }
// Every thread may be delayed at any time, so a sleep adds nothing.
inline void __nanosleep(unsigned) {}
inline void __trap() { emu::FailAssertion("__trap", "", 0, ""); }

// Warps

namespace emu {

// A value of any size crosses in pieces.
template <typename T>
EMU_UNWATCHED T FromLane(unsigned mask, T value, int lane) {
  union {
    uint64_t pieces[(sizeof(T) + 7) / 8];
    char bytes[sizeof(T)];
  } carried{};
  for (size_t at = 0; at < sizeof(T); ++at) carried.bytes[at] = reinterpret_cast<char*>(&value)[at];
  for (uint64_t& piece : carried.pieces) piece = Exchange(mask, piece, lane).value;
  for (size_t at = 0; at < sizeof(T); ++at) reinterpret_cast<char*>(&value)[at] = carried.bytes[at];
  return value;
}

template <typename T, typename Combine>
T OverLanes(unsigned mask, T value, T start, Combine combine) {
  const unsigned lanes = Exchange(mask, 0, Lane()).lanes;
  for (int lane = 0; lane < 32; ++lane) {
    if (lanes >> lane & 1) start = combine(start, FromLane(mask, value, lane), lane);
  }
  return start;
}

}  // namespace emu

inline unsigned __activemask() { return emu::ActiveLanes(); }
inline void __syncwarp(unsigned mask = ~0u) { emu::Exchange(mask, 0, emu::Lane()); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return emu::Exchange(mask, vote != 0, emu::Lane()).nonzero; }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  return emu::FromLane(mask, value, emu::Lane() / width * width + (lane & (width - 1)));
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned own = emu::Lane();
  return emu::FromLane(mask, value, own % width >= delta % 32 ? own - delta % 32 : own);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned own = emu::Lane();
  return emu::FromLane(mask, value, own % width + delta % 32 < unsigned(width) ? own + delta % 32 : own);
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = 32) {
  const int own = emu::Lane(), other = (own ^ flipped) & 31;
  return emu::FromLane(mask, value, other / width <= own / width ? other : own);
}
template <typename T>
unsigned __match_any_sync(unsigned mask, T value) {
  unsigned equal = 0;
  emu::OverLanes(mask, value, value,
                 [&](T own, T other, int lane) { return equal |= unsigned(own == other) << lane, own; });
  return equal;
}
#define EMU_WARP_REDUCTION(name, start, combined)                                         \
  template <typename T>                                                                   \
  T __reduce_##name##_sync(unsigned mask, T value) {                                      \
    return emu::OverLanes<T>(mask, value, start, [](T a, T b, int) { return combined; }); \
  }
EMU_WARP_REDUCTION(add, 0, a + b)
EMU_WARP_REDUCTION(min, value, min(a, b))
EMU_WARP_REDUCTION(max, value, max(a, b))
EMU_WARP_REDUCTION(and, value, a& b)
EMU_WARP_REDUCTION(or, value, a | b)
EMU_WARP_REDUCTION(xor, 0, a ^ b)

// Atomics

// They are plain functions, as NVIDIA's are, so that a user may add one for another type.
#define EMU_ATOMIC_NAMED(name, T, updated, may_be_read, ...)                \
  inline T name(T* address, __VA_ARGS__) {                                  \
    T old;                                                                  \
    emu::AtomicLoad(address, &old, sizeof old);                             \
    const T next = updated;                                                 \
    return emu::AtomicStore(address, &next, sizeof next, may_be_read), old; \
  }
#define EMU_ATOMIC(name, ...)         \
  EMU_ATOMIC_NAMED(name, __VA_ARGS__) \
  EMU_ATOMIC_NAMED(name##_block, __VA_ARGS__) EMU_ATOMIC_NAMED(name##_system, __VA_ARGS__)
#define EMU_INTEGER_ATOMICS(T)                             \
  EMU_ATOMIC(atomicMin, T, min(old, value), true, T value) \
  EMU_ATOMIC(atomicMax, T, max(old, value), true, T value) \
  EMU_ATOMIC(atomicAdd, T, old + value, false, T value)    \
  EMU_ATOMIC(atomicSub, T, old - value, false, T value)    \
  EMU_ATOMIC(atomicAnd, T, old& value, false, T value)     \
  EMU_ATOMIC(atomicOr, T, old | value, false, T value)     \
  EMU_ATOMIC(atomicXor, T, old ^ value, false, T value)    \
  EMU_ATOMIC(atomicExch, T, value, false, T value)         \
  EMU_ATOMIC(atomicCAS, T, old == expected ? value : old, true, T expected, T value)
EMU_INTEGER_ATOMICS(int)
EMU_INTEGER_ATOMICS(unsigned)
EMU_INTEGER_ATOMICS(unsigned long long)
EMU_ATOMIC(atomicMin, long long, min(old, value), true, long long value)
EMU_ATOMIC(atomicMax, long long, max(old, value), true, long long value)
EMU_ATOMIC(atomicCAS, unsigned short, old == expected ? value : old, true, unsigned short expected,
           unsigned short value)
EMU_ATOMIC(atomicInc, unsigned, old >= most ? 0 : old + 1, false, unsigned most)
EMU_ATOMIC(atomicDec, unsigned, old == 0 || old > most ? most : old - 1, false, unsigned most)
EMU_ATOMIC(atomicExch, float, value, false, float value)
EMU_ATOMIC(atomicAdd, float, old + value, false, float value)
EMU_ATOMIC(atomicAdd, double, old + value, false, double value)
EMU_ATOMIC(atomicAdd, half, old + value, false, half value)
EMU_ATOMIC(atomicAdd, half2, old + value, false, half2 value)
EMU_ATOMIC(atomicAdd, nv_bfloat16, old + value, false, nv_bfloat16 value)
EMU_ATOMIC(atomicAdd, nv_bfloat162, old + value, false, nv_bfloat162 value)

// Loads and stores with a hint for the cache

#define EMU_LOAD(name)       \
  template <typename T>      \
  T name(const T* address) { \
    return *address;         \
  }
#define EMU_STORE(name)            \
  template <typename T>            \
  void name(T* address, T value) { \
    *address = value;              \
  }
EMU_LOAD(__ldg)
EMU_LOAD(__ldca)
EMU_LOAD(__ldcg)
EMU_LOAD(__ldcs)
EMU_LOAD(__ldcv)
EMU_LOAD(__ldlu)
EMU_STORE(__stwb)
EMU_STORE(__stcg)
EMU_STORE(__stcs)
EMU_STORE(__stwt)

// Arithmetic. The fast forms are as exact as the host's usual ones. The C library declares some of their names.

#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf
inline float fdividef(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __frcp_rn(float a) { return 1 / a; }
inline float __fsqrt_rn(float a) { return sqrtf(a); }
inline float __frsqrt_rn(float a) { return rsqrtf(a); }
inline float __saturatef(float a) { return fminf(fmaxf(a, 0), 1); }
inline float __double2float_rn(double a) { return a; }
inline float sinpif(float a) { return sin(M_PI * remainder(a, 2)); }
inline float cospif(float a) { return cos(M_PI * remainder(a, 2)); }
inline void sincospif(float a, float* sine, float* cosine) { *sine = sinpif(a), *cosine = cospif(a); }
inline float normcdff(float a) { return erfc(-a * M_SQRT1_2) / 2; }
inline double normcdf(double a) { return erfc(-a * M_SQRT1_2) / 2; }

#define EMU_TO_INTEGER(from, From, to, To)                                        \
  inline To __##from##2##to##_rn(From a) { return emu::Saturated<To>(rint(a)); }  \
  inline To __##from##2##to##_rz(From a) { return emu::Saturated<To>(a); }        \
  inline To __##from##2##to##_rd(From a) { return emu::Saturated<To>(floor(a)); } \
  inline To __##from##2##to##_ru(From a) { return emu::Saturated<To>(ceil(a)); }  \
  inline From __##to##2##from##_rn(To a) { return a; }
EMU_TO_INTEGER(float, float, int, int)
EMU_TO_INTEGER(float, float, uint, unsigned)
EMU_TO_INTEGER(float, float, ll, long long)
EMU_TO_INTEGER(double, double, int, int)
EMU_TO_INTEGER(double, double, ll, long long)
inline int __float_as_int(float a) { return emu::BitsAs<int>(a); }
inline unsigned __float_as_uint(float a) { return emu::BitsAs<unsigned>(a); }
inline float __int_as_float(int a) { return emu::BitsAs<float>(a); }
inline float __uint_as_float(unsigned a) { return emu::BitsAs<float>(a); }
inline long long __double_as_longlong(double a) { return emu::BitsAs<long long>(a); }
inline double __longlong_as_double(long long a) { return emu::BitsAs<double>(a); }
#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN

inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
inline int __ffs(int a) { return __builtin_ffs(a); }
inline int __ffsll(long long a) { return __builtin_ffsll(a); }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }
inline int __mulhi(int a, int b) { return int64_t{a} * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t{a} * b >> 64; }
inline unsigned __brev(unsigned a) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (a >> bit & 1) << (31 - bit);
  return reversed;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned picked = 0;
  for (int at = 0; at < 4; ++at)
    picked |= ((uint64_t{high} << 32 | low) >> 8 * (selectors >> 4 * at & 7) & 0xFF) << 8 * at;
  return picked;
}
inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}
inline int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) << shift % 32 >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) >> shift % 32;
}

#define EMU_MIN_AND_MAX(prefix, T)                     \
  inline T prefix##min(T a, T b) { return min(a, b); } \
  inline T prefix##max(T a, T b) { return max(a, b); }
EMU_MIN_AND_MAX(u, unsigned)
EMU_MIN_AND_MAX(ll, long long)
EMU_MIN_AND_MAX(ull, unsigned long long)

// Each works on the four bytes of a word.
#define EMU_ON_BYTES(name, Byte, value)                            \
  inline unsigned name(unsigned left, unsigned right) {            \
    unsigned result = 0;                                           \
    for (int shift = 0; shift < 32; shift += 8) {                  \
      const int a = Byte(left >> shift), b = Byte(right >> shift); \
      result |= unsigned(uint8_t(value)) << shift;                 \
    }                                                              \
    return result;                                                 \
  }
EMU_ON_BYTES(__vadd4, uint8_t, a + b)
EMU_ON_BYTES(__vsub4, uint8_t, a - b)
EMU_ON_BYTES(__vaddss4, int8_t, emu::Saturated<int8_t>(a + b))
EMU_ON_BYTES(__vsubss4, int8_t, emu::Saturated<int8_t>(a - b))
EMU_ON_BYTES(__vcmpeq4, uint8_t, -(a == b))
EMU_ON_BYTES(__vcmpne4, uint8_t, -(a != b))

EMU_NOT_MODELLED(size_t, __cvta_generic_to_shared)
EMU_NOT_MODELLED(long long, clock64)
EMU_NOT_MODELLED(float, erfinvf)
