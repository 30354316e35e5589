// What Kunlun's compiler and its headers give a `.xpu` file. The vendor does not publish them, so every meaning is
// read from how kernels use it. docs/device-kernels.md lists the guesses.
#pragma once

#include "emulator/xpu_host.h"

#define __XPU3__ 1
// The rewriter looks for these four, and takes them out.
#define __global__ __global__
#define __device__ __device__
#define __shared__ __shared__
#define __host__ __host__
// Each variable of a kernel is aligned for vectors, and private to its core unless it is `__shared__`.
#define __simd__
#define __local__
#define __group_shared__
#define _shared_ptr_
#define __shared_ptr__
#define _global_ptr_
#define __global_ptr__
#define _group_shared_ptr_
#define __group_shared_ptr__

namespace xpu_std = std;

inline int core_id() { return emu::thread_index.x; }
inline int core_num() { return emu::block_size.x; }
inline int cluster_id() { return emu::block_index.x; }
inline int cluster_num() { return emu::grid_size.x; }

inline void mfence() { emu::Fence(emu::kAllCopies); }
inline void mfence_lm() { emu::Fence(emu::kLocalCopies); }
inline void mfence_sm() { emu::Fence(emu::kSharedCopies); }
inline void mfence_lm_sm() { mfence(); }
inline void mfence_gm() { mfence(); }
inline void sync_cluster() { mfence(), emu::Barrier(); }
inline void sync_all() { sync_cluster(); }

#define EMU_COPY(name, is_to_global, fenced_by)                                                 \
  inline void name##_ASYNC(const volatile void* from, const volatile void* to, int64_t bytes) { \
    emu::StartCopy(from, const_cast<void*>(to), bytes, is_to_global, emu::fenced_by);           \
  }                                                                                             \
  inline void name(const volatile void* from, const volatile void* to, int64_t bytes) {         \
    name##_ASYNC(from, to, bytes), mfence();                                                    \
  }
EMU_COPY(GM2LM, false, kLocalCopies)
EMU_COPY(LM2GM, true, kLocalCopies)
EMU_COPY(GM2SM, false, kSharedCopies)
EMU_COPY(SM2GM, true, kSharedCopies)
EMU_COPY(GM2GSM, false, kAllCopies)
EMU_COPY(GSM2GM, true, kAllCopies)

// Atomics

namespace emu::xpu {

// The rewriter puts these in the place of `loada.w` and `storea.w`. No core runs between the two, so no store fails.
template <typename T>
void loada(T& value, const volatile void* address) {
  AtomicLoad(address, &value, 4);
}
template <typename Flag, typename T>
void storea(Flag& has_failed, T value, const volatile void* address) {
  AtomicStore(const_cast<void*>(address), &value, 4, false);
  has_failed = false;
}

}  // namespace emu::xpu

template <typename T>
T atomicadd(T* address, std::common_type_t<T> value) {
  T old;
  emu::AtomicLoad(address, &old, sizeof old);
  const T sum = old + value;
  return emu::AtomicStore(address, &sum, sizeof sum, false), old;
}

// Sharing out work

template <typename A, typename B>
constexpr auto rounddown_div(A a, B b) {
  return a / b;
}
template <typename A, typename B>
constexpr auto roundup_div(A a, B b) {
  return (a + b - 1) / b;
}
template <typename A, typename B>
constexpr auto rounddown(A a, B b) {
  return a / b * b;
}
template <typename A, typename B>
constexpr auto roundup(A a, B b) {
  return roundup_div(a, b) * b;
}
#define EMU_ROUNDING(unit)           \
  template <typename T>              \
  constexpr T rounddown##unit(T a) { \
    return rounddown(a, unit);       \
  }                                  \
  template <typename T>              \
  constexpr T roundup##unit(T a) {   \
    return roundup(a, unit);         \
  }
EMU_ROUNDING(16)
EMU_ROUNDING(32)
EMU_ROUNDING(64)

// The first workers get one unit more than the others.
template <typename T>
void partition(int worker, int workers, int64_t length, int64_t unit, T* start, T* end) {
  const int64_t units = roundup_div(length, unit), each = units / workers, extra = units % workers;
  *start = min(length, (worker * each + min(worker, extra)) * unit);
  *end = min(length, *start + (each + (worker < extra)) * unit);
  if (unit > 1 || *end == length) emu::GuessPartition();
}

template <typename T>
void partition2d(int worker, int workers, int64_t rows, int64_t columns, T* row_start, T* row_end, T* start, T* end) {
  partition(worker, workers, rows, 1, row_start, row_end);
  *start = 0, *end = columns;
  emu::GuessPartition();
}

inline int64_t get_1d_buflen(int64_t length, int workers, int64_t most, int64_t unit) {
  return emu::GuessPartition(), min(most, roundup(roundup_div(length, workers), unit));
}

// Buffers that take turns

#define EMU_POINTER(name, to_it, from_it)                                                                   \
  template <typename T>                                                                                     \
  struct name {                                                                                             \
    explicit name(T* ptr) : ptr(ptr) {}                                                                     \
    void gm_load_async(const T* from, int64_t count) const { to_it##_ASYNC(from, ptr, count * sizeof(T)); } \
    void gm_store_async(T* to, int64_t count) const { from_it##_ASYNC(ptr, to, count * sizeof(T)); }        \
    void gm_load(const T* from, int64_t count) const { to_it(from, ptr, count * sizeof(T)); }               \
    void gm_store(T* to, int64_t count) const { from_it(ptr, to, count * sizeof(T)); }                      \
    T* ptr;                                                                                                 \
  };
EMU_POINTER(LmPtr, GM2LM, LM2GM)
EMU_POINTER(SmPtr, GM2SM, SM2GM)

namespace emu::xpu {

template <int kBuffers, int kLength, typename Pointer>
struct Rotating : Pointer {
  explicit Rotating(Pointer first) : Pointer(first), first(first) {}
  Pointer next() const { return Pointer(first.ptr + (this->ptr - first.ptr + kLength) % (kBuffers * kLength)); }
  void toggle() { this->ptr = next().ptr; }
  Pointer first;
};

}  // namespace emu::xpu

template <int kLength, typename Pointer>
using DoublePtr = emu::xpu::Rotating<2, kLength, Pointer>;
template <int kLength, typename Pointer>
using TriplePtr = emu::xpu::Rotating<3, kLength, Pointer>;

// Conversions

inline float float162float(float16 value) { return value; }
inline float bfloat162float(bfloat16 value) { return value; }
inline float16 float2float16(float value) { return value; }
inline bfloat16 float2bfloat16(float value) { return value; }

// The two arrays may be one.
template <typename From, typename To>
void primitive_cast(const From* from, To* to, int64_t count) {
  for (int64_t step = 0; step < count; ++step) {
    const int64_t at = sizeof(To) > sizeof(From) ? count - 1 - step : step;
    to[at] = static_cast<To>(From(from[at]));
  }
}
template <typename From, typename To>
void primitive_cast_sm(const From* from, To* to, int64_t count) {
  primitive_cast(from, to, count);
}
template <typename From, typename To>
void primitive_cast_gsm(const From* from, To* to, int64_t count) {
  primitive_cast(from, to, count);
}

// Vectors of 16 lanes. In a name, `v` is a vector and `s` a scalar. Where a mask's bit is clear, `mz` gives zero, and
// `mh` holds a given value.

using float32x16_t = float __attribute__((vector_size(64)));
using int32x16_t = int __attribute__((vector_size(64)));
using uint32x16_t = unsigned __attribute__((vector_size(64)));

namespace emu::xpu {

template <typename Vector, typename T>
Vector Load(const T* address, uint32_t mask = 0xFFFF) {
  Vector loaded{};
  for (int lane = 0; lane < 16; ++lane) {
    if (mask >> lane & 1) loaded[lane] = address[lane];
  }
  return loaded;
}

template <typename Vector, typename T>
void Store(T* address, Vector vector, uint32_t mask = 0xFFFF) {
  for (int lane = 0; lane < 16; ++lane) {
    if (mask >> lane & 1) address[lane] = vector[lane];
  }
}

template <typename Vector>
EMU_UNWATCHED Vector Masked(Vector chosen, Vector held, int mask) {
  for (int lane = 0; lane < 16; ++lane) held[lane] = mask >> lane & 1 ? chosen[lane] : held[lane];
  return held;
}

EMU_UNWATCHED inline int MaskOf(int32x16_t flags) {
  int mask = 0;
  for (int lane = 0; lane < 16; ++lane) mask |= (flags[lane] != 0) << lane;
  return mask;
}

template <typename Vector, typename T>
EMU_UNWATCHED Vector Filled(T value) {
  Vector filled;
  for (int lane = 0; lane < 16; ++lane) filled[lane] = value;
  return filled;
}

}  // namespace emu::xpu

#define EMU_VECTOR_MEMORY(space, type, T)                                                             \
  inline type##_t vload_##space##_##type##_mz(const T* at, int mask) {                                \
    return emu::RequireVectorAlignment(at), emu::xpu::Load<type##_t>(at, mask);                       \
  }                                                                                                   \
  inline type##_t vload_##space##_##type(const T* at) { return vload_##space##_##type##_mz(at, -1); } \
  inline void vstore_##space##_##type##_mh(T* at, type##_t a, int mask) {                             \
    emu::RequireVectorAlignment(at), emu::xpu::Store(at, a, mask);                                    \
  }                                                                                                   \
  inline void vstore_##space##_##type(T* at, type##_t a) { vstore_##space##_##type##_mh(at, a, -1); }
#define EMU_VECTOR_OPERATION(name, type, T, value)                                                                   \
  inline type##_t vv##name##_##type(type##_t a, type##_t b) { return value; }                                        \
  inline type##_t sv##name##_##type(T a, type##_t b) { return vv##name##_##type(emu::xpu::Filled<type##_t>(a), b); } \
  EMU_VECTOR_MASKS(vv##name##_##type, type##_t, type##_t)                                                            \
  EMU_VECTOR_MASKS(sv##name##_##type, T, type##_t)
#define EMU_VECTOR_MASKS(function, A, Vector)                              \
  inline Vector function##_mh(A a, Vector b, Vector held, int mask = -1) { \
    return emu::xpu::Masked(function(a, b), held, mask);                   \
  }                                                                        \
  inline Vector function##_mz(A a, Vector b, int mask = -1) { return function##_mh(a, b, Vector{}, mask); }
#define EMU_VECTOR_COMPARISON(name, type, T, op)                                                                 \
  inline int vv##name##_##type(type##_t a, type##_t b) { return emu::xpu::MaskOf(a op b); }                      \
  inline int sv##name##_##type(T a, type##_t b) { return emu::xpu::MaskOf(a op b); }                             \
  inline int vv##name##_##type##_mz(type##_t a, type##_t b, int mask) { return vv##name##_##type(a, b) & mask; } \
  inline int sv##name##_##type##_mz(T a, type##_t b, int mask) { return sv##name##_##type(a, b) & mask; }
#define EMU_VECTOR_TYPE(type, T)                                                        \
  EMU_VECTOR_MEMORY(lm, type, T)                                                        \
  EMU_VECTOR_MEMORY(sm, type, T)                                                        \
  EMU_VECTOR_OPERATION(add, type, T, a + b)                                             \
  EMU_VECTOR_OPERATION(sub, type, T, a - b)                                             \
  EMU_VECTOR_OPERATION(mul, type, T, a* b)                                              \
  EMU_VECTOR_OPERATION(max, type, T, a < b ? b : a)                                     \
  EMU_VECTOR_OPERATION(min, type, T, b < a ? b : a)                                     \
  EMU_VECTOR_COMPARISON(eq, type, T, ==)                                                \
  EMU_VECTOR_COMPARISON(neq, type, T, !=)                                               \
  EMU_VECTOR_COMPARISON(lt, type, T, <)                                                 \
  EMU_VECTOR_COMPARISON(le, type, T, <=)                                                \
  inline T vextract_##type(type##_t a, int mask = 1) { return a[__builtin_ctz(mask)]; } \
  inline type##_t vsrlp_##type(int bits, type##_t a) {                                  \
    type##_t shifted{};                                                                 \
    for (int lane = bits / 32; lane < 16; ++lane) shifted[lane - bits / 32] = a[lane];  \
    return shifted;                                                                     \
  }
#define EMU_VECTOR_BITS(type, T)           \
  EMU_VECTOR_OPERATION(and, type, T, a& b) \
  EMU_VECTOR_OPERATION(or, type, T, a | b) \
  EMU_VECTOR_OPERATION(xor, type, T, a ^ b)
EMU_VECTOR_TYPE(float32x16, float)
EMU_VECTOR_TYPE(int32x16, int)
EMU_VECTOR_TYPE(uint32x16, unsigned)
EMU_VECTOR_BITS(int32x16, int)
EMU_VECTOR_BITS(uint32x16, unsigned)

template <typename T>
std::conditional_t<std::is_integral_v<T>, int32x16_t, float32x16_t> vzero() {
  return decltype(vzero<T>()){};
}
inline float32x16_t vset_zero() { return float32x16_t{}; }
inline float32x16_t vabs_float32x16(float32x16_t a) { return a < 0 ? -a : a; }
inline float32x16_t vfix2float(int32x16_t a) { return __builtin_convertvector(a, float32x16_t); }

// These move 32 elements, and widen half types to floats.
#define EMU_TWO_VECTORS(space)                                                                  \
  template <typename T, typename Vector>                                                        \
  void vload2_##space##_mz(const T* at, Vector& low, Vector& high, uint32_t mask) {             \
    emu::RequireVectorAlignment(at);                                                            \
    low = emu::xpu::Load<Vector>(at, mask), high = emu::xpu::Load<Vector>(at + 16, mask >> 16); \
  }                                                                                             \
  template <typename T, typename Vector>                                                        \
  void vload2_##space(const T* at, Vector& low, Vector& high) {                                 \
    vload2_##space##_mz(at, low, high, ~0u);                                                    \
  }                                                                                             \
  template <typename T, typename Vector>                                                        \
  void vstore2_##space(T* at, Vector low, Vector high) {                                        \
    emu::RequireVectorAlignment(at), emu::xpu::Store(at, low), emu::xpu::Store(at + 16, high);  \
  }
EMU_TWO_VECTORS(lm)
EMU_TWO_VECTORS(sm)
