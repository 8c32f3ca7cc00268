#pragma once
// Combines the errors of one output over one or more trials into the three conditions of the rule.

#include "harness/rule/rule.h"

namespace kg::rule {

struct Score {
  double max_ratio = 0;            ///< The largest D / bound. Infinite if an element is mismatched.
  double rms_error = 0;            ///< rms(D / s)
  double rms_reference_error = 0;  ///< rms(E / s)
  double rms_ratio = 0;            ///< `rms_error` divided by its bound.
  double max_abs_error = 0;
  bool has_recurring_error = false;  ///< Some element exceeded the typical bound in every trial.
  std::int64_t row_count = 0;

  [[nodiscard]] double get_error_ratio() const;
  [[nodiscard]] bool is_passing() const;
};

/// The comparison of one output in one trial, or the sum of several such comparisons.
struct ErrorTotals {
  ErrorStatistics errors;
  double element_count = 0;            ///< Ordinary elements only.
  double reference_error_squares = 0;  ///< The sum of (E / s)^2.
  double max_conditioning = 0;
  std::int64_t row_count = 0;

  void operator+=(const ErrorTotals& other);
};

/// Scores `trial` in isolation: any element above the typical bound counts as recurring.
[[nodiscard]] Score score_single_trial(const ErrorTotals& trial, const Format& format);

/// Scores the sum of all trials. Each trial was compared at its own x, but passes if it is within the bound at the
/// largest x of any trial.
[[nodiscard]] Score score_all_trials(const ErrorTotals& totals, const Format& format, bool has_recurring_error);

}  // namespace kg::rule
