#include "harness/rule/bias.h"

#include <algorithm>

namespace kg::rule {
namespace {

/// Truncation has a bias of 0.72 u. In float32, a constant with five significant digits may have one of 0.3 f.
double get_min_bias(const Format& format) { return 0.35 * std::max(format.roundoff, format.relative_margin); }

}  // namespace

bool may_be_biased(const Score& score, const Format& format) {
  // Rounding to nearest has an RMS error of 0.42 u.
  const double unbiased_error = std::min(score.rms_reference_error, 0.42 * format.roundoff);
  return score.rms_error > std::hypot(unbiased_error, 0.8 * get_min_bias(format));
}

bool is_significant_bias(const Bias& bias, const Format& format) {
  const double excess = std::max(bias.value - bias.max_reference, bias.min_reference - bias.value);
  return excess > get_min_bias(format) + 3 * bias.standard_error;
}

bool is_same_bias(const Bias& first, const Bias& second, const Format& format) {
  const double ratio = second.value / first.value;
  return is_significant_bias(second, format) && ratio > 0.5 && ratio < 2;
}

}  // namespace kg::rule
