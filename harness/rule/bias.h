#pragma once
// Decides whether errors that are within the bound are systematic, as those of truncation or of dividing by n - 1 are.

#include "harness/rule/score.h"

namespace kg::rule {

/// The signed relative error of one output in one trial: sum((C - T) * T) / sum(T^2).
struct Bias {
  double value = 0, standard_error = 0;
  /// The least and the greatest such value of the reference's runs, and zero.
  double min_reference = 0, max_reference = 0;
};

/// Whether the RMS error of `score` is large enough to contain a significant bias.
[[nodiscard]] bool may_be_biased(const Score& score, const Format& format);

[[nodiscard]] bool is_significant_bias(const Bias& bias, const Format& format);

/// Whether `second`, measured on other inputs, has the same cause as `first`. The bias of rounding depends on the
/// values, and that of a wrong formula does not.
[[nodiscard]] bool is_same_bias(const Bias& first, const Bias& second, const Format& format);

}  // namespace kg::rule
