#pragma once

#include "harness/gate/expected_output.h"
#include "harness/gate/finding.h"

namespace kg {

/// Accumulates one kernel's errors in one floating-point output over several trials.
class ErrorAccumulator {
 public:
  struct TrialOutput {
    ExpectedOutput expected;
    at::Tensor candidate;
    std::string trial_name;
    std::optional<std::uint8_t> poison;
    bool has_fixed_inputs = false;  ///< All trials have these inputs, so rounding errors recur too.
  };

  /// `comparison` must be the result of comparing `output.candidate` with `output.expected`. The candidate is cloned if
  /// it is retained.
  void add_trial(TrialOutput output, const rule::ErrorTotals& comparison);
  [[nodiscard]] rule::Score compute_score() const;
  /// Describes the trial with the largest error ratio. Requires a failing score.
  [[nodiscard]] Rejection make_rejection(const std::string& output_name) const;

 private:
  void accumulate_trial(TrialOutput output, const rule::ErrorTotals& comparison);
  void update_recurring_errors(const TrialOutput& output, bool has_suspect);
  [[nodiscard]] ErrorAccumulator pool_retained_trials() const;

  std::vector<TrialOutput> retained_;  ///< Pooled trials, which are compared again whenever a score is computed.
  rule::ErrorTotals totals_;
  rule::Format format_;
  std::int64_t trial_count_ = 0;
  at::Tensor recurring_errors_;  ///< The elements above the typical bound in every trial. Undefined if there are none.
  std::optional<TrialOutput> worst_;
  double worst_error_ratio_ = 0;
};

}  // namespace kg
