// Floats of 8 and 16 bits, rounded to the nearest, with ties to even.
#include <cmath>
#include <cstring>

#include "emulator/device.h"

namespace emu {
namespace {

double PowerOfTwo(int exponent) {
  const uint64_t bits = static_cast<uint64_t>(exponent + 1023) << 52;
  double power;
  std::memcpy(&power, &bits, sizeof power);
  return power;
}

int BiasOf(FloatFormat format) { return (1 << (format.exponent_bits - 1)) - 1; }

uint32_t SignOf(FloatFormat format) { return 1u << (format.exponent_bits + format.mantissa_bits); }

// The first pattern that is no finite number.
uint32_t OverflowOf(FloatFormat format) {
  return SignOf(format) - (format.has_infinity ? 1u << format.mantissa_bits : 1);
}

}  // namespace

float Decode(uint32_t bits, FloatFormat format) {
  const uint32_t magnitude = bits & (SignOf(format) - 1), one = 1u << format.mantissa_bits;
  const int exponent = magnitude >> format.mantissa_bits;
  double value = format.has_infinity && magnitude == OverflowOf(format) ? INFINITY : NAN;
  if (magnitude < OverflowOf(format)) {
    const uint32_t significand = exponent ? magnitude % one + one : magnitude;
    value = significand * PowerOfTwo((exponent ? exponent : 1) - BiasOf(format) - format.mantissa_bits);
  }
  return bits & SignOf(format) ? -value : value;
}

uint32_t Encode(double value, FloatFormat format) {
  if (std::isnan(value)) return SignOf(format) - 1;
  const double magnitude = std::fmin(std::fabs(value), 0x1p200);
  const int exponent = magnitude < PowerOfTwo(1 - BiasOf(format)) ? 1 - BiasOf(format) : std::ilogb(magnitude);
  const uint32_t significand = std::lrint(magnitude * PowerOfTwo(format.mantissa_bits - exponent));
  // The significand's leading bit adds one to the exponent's field.
  const uint32_t bits = ((exponent + BiasOf(format) - 1) << format.mantissa_bits) + significand;
  const uint32_t most = OverflowOf(format) - format.saturates;
  return (std::signbit(value) ? SignOf(format) : 0) | (bits < most ? bits : most);
}

}  // namespace emu
