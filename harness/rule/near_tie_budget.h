#pragma once
// Decides when to look for near-ties, and how many perturbed runs of the reference to spend on them.

#include "harness/rule/score.h"

namespace kg::rule {

/// Whether `trial` has errors that near-ties could explain.
[[nodiscard]] bool needs_near_tie_search(const ErrorTotals& trial);

/// Tracks the failing elements of one output that no perturbed run has reproduced yet.
class NearTieBudget {
 public:
  struct Output {
    std::int64_t element_count = 0;
    std::int64_t row_length = 0;  ///< Zero for a scalar or a vector.
    bool is_float = false;
  };

  /// Whether `output` is small enough to be searched at all.
  [[nodiscard]] static bool is_searchable(const Output& output);

  NearTieBudget(const Output& output, std::int64_t failing_count);

  /// False from the start if too many elements fail for near-ties to be the cause.
  [[nodiscard]] bool needs_run() const;
  /// Records a perturbed run after which `failing_count` elements remain.
  void record_run(std::int64_t failing_count);
  [[nodiscard]] std::int64_t get_failing_count() const { return failing_count_; }

 private:
  std::int64_t failing_count_;
  std::int64_t small_remainder_;
  bool is_plausible_;
  int run_count_ = 0, idle_run_count_ = 0;
};

}  // namespace kg::rule
