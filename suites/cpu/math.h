#pragma once
// The math functions that formulas call, for the CPU. Unlike those of the C library, they contain no branch or call, so
// the compiler can vectorize a loop over them. Their polynomials are minimax approximations.

#include "../polynomials.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace suites::math {

/// 2^x = power * (1 + remainder), where `power` is a power of two. Requires -126 <= x <= 127.
struct Exp2Parts {
  explicit Exp2Parts(float x) {
    // Adding 1.5 * 2^23 rounds x to an integer, which lands in the low mantissa bits. 127 is the exponent bias.
    constexpr float shift = 0x1.8p23F + 127;
    const float shifted = x + shift;
    power = std::bit_cast<float>(std::bit_cast<std::uint32_t>(shifted) << 23U);
    const float fraction = x - (shifted - shift);
    remainder = fraction * evaluate_polynomial(fraction, 0.693147123F, 0.240223512F, 0.0555050038F, 0.00966625195F,
                                               0.00133335497F);
  }

  [[nodiscard]] float get_value() const { return power * remainder + power; }

  float power, remainder;
};

/// The relative error is below (3 + |x|) * 1e-7. Returns 0 for x < -87, and infinity for x > 88.
inline float exp(float x) {
  const float result = Exp2Parts(x * std::numbers::log2e_v<float>).get_value();
  return x < -87 ? 0 : (x > 88 ? INFINITY : result);
}

inline float tanh(float x) {
  // Computes exp(2|x|) - 1 from its parts, which avoids cancellation near 0. For |x| > 10, tanh rounds to ±1.
  const Exp2Parts parts(std::abs(x) * (2 * std::numbers::log2e_v<float>));
  const float exp_minus_one = parts.power * parts.remainder + (parts.power - 1);
  return std::copysign(std::abs(x) > 10 ? 1 : exp_minus_one / (exp_minus_one + 2), x);
}

/// 1 + erf(x) with an absolute error below 3e-7.
inline float compute_one_plus_erf(float x) {
  const float magnitude = std::abs(x);
  const float power = approximate_log2_erfc(magnitude);
  const float erfc = magnitude > 5 ? 0 : Exp2Parts(power).get_value();
  return x < 0 ? erfc : 2 - erfc;
}

inline float convert_to_float(float value) { return value; }
inline float max(float a, float b) { return a > b ? a : b; }
inline float rsqrt(float x) { return 1 / std::sqrt(x); }
inline float compute_exp_fast(float x) { return exp(x); }
inline float divide_fast(float dividend, float divisor) { return dividend / divisor; }

}  // namespace suites::math
