// Compares the CPU kernels' exp, tanh and erf with the C library's in double, over a wider range than the gate's
// inputs.

#include "suites/cpu/math.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace {

namespace math = suites::math;

/// The largest |error(x)| over about a million floats x with 1e-30 <= |x| <= `limit`. NaN if any error is NaN.
template <typename Error>
double find_max_error(float limit, Error error) {
  double max_error = 0;
  for (std::uint32_t bits = std::bit_cast<std::uint32_t>(1e-30F); std::bit_cast<float>(bits) <= limit; bits += 1999) {
    const auto x = std::bit_cast<float>(bits);
    for (const double sample_error : {error(x), error(-x)}) {
      if (std::isnan(sample_error)) return sample_error;
      max_error = std::max(max_error, std::abs(sample_error));
    }
  }
  return max_error;
}

TEST(CpuMath, ExpRelativeErrorIsWithinDocumentedBound) {
  EXPECT_LT(find_max_error(87, [](float x) { return (math::exp(x) / std::exp(double{x}) - 1) / (3 + std::abs(x)); }),
            1e-7);
}

TEST(CpuMath, ExpSaturates) {
  for (const float x : {89.0F, 200.0F, 1e30F, INFINITY}) {
    EXPECT_EQ(math::exp(x), INFINITY);
    EXPECT_EQ(math::exp(-x), 0);
  }
}

TEST(CpuMath, TanhKeepsItsRelativeAccuracyNearZero) {
  EXPECT_LT(find_max_error(3e38F, [](float x) { return math::tanh(x) / std::tanh(double{x}) - 1; }), 7e-7);
  EXPECT_EQ(math::tanh(-INFINITY), -1);
}

TEST(CpuMath, OnePlusErfIsWithinBoundAndSaturatesExactly) {
  EXPECT_LT(find_max_error(3e38F, [](float x) { return math::compute_one_plus_erf(x) - std::erfc(-double{x}); }), 3e-7);
  EXPECT_EQ(math::compute_one_plus_erf(-1e4F), 0);
  EXPECT_EQ(math::compute_one_plus_erf(INFINITY), 2);
}

TEST(CpuMath, FunctionsPropagateNan) {
  EXPECT_TRUE(std::isnan(math::exp(NAN)));
  EXPECT_TRUE(std::isnan(math::tanh(NAN)));
  EXPECT_TRUE(std::isnan(math::compute_one_plus_erf(NAN)));
}

}  // namespace
