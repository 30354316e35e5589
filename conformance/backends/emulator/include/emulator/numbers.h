// Floats of 8 and 16 bits, and the functions on numbers that both dialects have.
#pragma once

#include <math.h>
#include <stdint.h>

#include <cassert>
#include <cfloat>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "emulator/device.h"

namespace emu {

template <typename To, typename From>
EMU_UNWATCHED To BitsAs(From from) {
  static_assert(sizeof(To) == sizeof(From));
  return __builtin_bit_cast(To, from);
}

// torch's half types convert to CUDA's and back with no cast.
template <typename T, typename = void>
constexpr bool kIsTorchs = false;
template <typename T>
constexpr bool kIsTorchs<T, std::void_t<decltype(T::from_bits())>> = sizeof(T) == 2;

template <typename Bits>
struct RawBits {
  Bits x;
};

template <typename Bits, int kExponentBits, bool kHasInfinity = true, bool kSaturates = false>
struct SmallFloat {
  static constexpr FloatFormat kFormat{kExponentBits, 8 * sizeof(Bits) - 1 - kExponentBits, kHasInfinity, kSaturates};

  SmallFloat() = default;
  template <typename Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  SmallFloat(Number value) : __x(Encode(value, kFormat)) {}
  // Such as a framework's own half type.
  template <
      typename Other,
      std::enable_if_t<std::is_class_v<Other> && std::is_constructible_v<float, Other> && !kIsTorchs<Other>, long> = 0>
  explicit SmallFloat(const Other& value) : SmallFloat(static_cast<float>(value)) {}
  template <typename Other, std::enable_if_t<kIsTorchs<Other>, char> = 0>
  SmallFloat(const Other& value) : SmallFloat(static_cast<float>(value)) {}
  SmallFloat(RawBits<Bits> raw) : __x(raw.x) {}

  template <typename Other, std::enable_if_t<kIsTorchs<Other>, int> = 0>
  operator Other() const {
    return Other(Decode(__x, kFormat));
  }
  operator RawBits<Bits>() const { return {__x}; }
  operator float() const { return Decode(__x, kFormat); }
  operator float() const volatile { return Decode(__x, kFormat); }
  template <typename Same, std::enable_if_t<std::is_same_v<Same, SmallFloat>, int> = 0>
  void operator=(Same value) volatile {
    __x = value.__x;
  }

  SmallFloat operator-() const { return -float(*this); }
  SmallFloat& operator++() { return *this += 1; }
  SmallFloat& operator--() { return *this -= 1; }
  SmallFloat operator++(int) { return std::exchange(*this, *this + SmallFloat(1)); }
  SmallFloat operator--(int) { return std::exchange(*this, *this - SmallFloat(1)); }

  // NVIDIA's fp8 types have this member, and kernels use it.
  Bits __x;
};

using Half = SmallFloat<uint16_t, 5>;
using BFloat16 = SmallFloat<uint16_t, 8>;

// Two of one type give that type, rounded once. With any other number, they count as floats.
#define EMU_SMALL_OPERATOR(op)                                                             \
  template <typename B, int E, bool I, bool S>                                             \
  SmallFloat<B, E, I, S> operator op(SmallFloat<B, E, I, S> a, SmallFloat<B, E, I, S> b) { \
    return double(float(a)) op double(float(b));                                           \
  }                                                                                        \
  template <typename B, int E, bool I, bool S, typename Other>                             \
  SmallFloat<B, E, I, S>& operator op## = (SmallFloat<B, E, I, S> & a, Other b) {          \
    return a = a op SmallFloat<B, E, I, S>(b);                                             \
  }
EMU_SMALL_OPERATOR(+)
EMU_SMALL_OPERATOR(-)
EMU_SMALL_OPERATOR(*)
EMU_SMALL_OPERATOR(/)

template <typename A, typename B>
using Common = std::enable_if_t<!std::is_class_v<A> && !std::is_class_v<B>, std::common_type_t<A, B>>;

// A card gives the nearest integer that fits, and zero for NaN.
template <typename Integer>
Integer Saturated(double value) {
  using Limits = std::numeric_limits<Integer>;
  return value != value           ? 0
         : value <= Limits::min() ? Limits::min()
         : value >= Limits::max() ? Limits::max()
                                  : Integer(value);
}

}  // namespace emu

// These take any two numbers, and prefer a number to NaN. The empty pack lets a user's own `min` and `std::min` win.
template <typename A, typename B, typename... None>
constexpr emu::Common<A, B> min(A a, B b, None...) {
  return emu::Common<A, B>(b) < emu::Common<A, B>(a) || a != a ? b : a;
}
template <typename A, typename B, typename... None>
constexpr emu::Common<A, B> max(A a, B b, None...) {
  return emu::Common<A, B>(a) < emu::Common<A, B>(b) || a != a ? b : a;
}
inline float rsqrtf(float x) { return 1 / sqrt(double(x)); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
