#include "harness/rule/acceptance_policy.h"

#include <algorithm>

namespace kg::rule {

bool is_conclusive_failure(const Score& trial, bool has_mismatch, bool is_pooled) {
  return has_mismatch || (!is_pooled && trial.get_error_ratio() >= gross_error_ratio);
}

bool is_inconclusive_failure(const Score& score) {
  constexpr std::int64_t min_conclusive_row_count = 32;
  const double ratio = score.get_error_ratio();
  // If errors are heavy-tailed, the reference's maximum error is a poor estimate at any row count.
  const bool may_be_outlier = ratio < 2 && !score.has_recurring_error;
  const bool has_few_rows = score.row_count < min_conclusive_row_count && ratio < gross_error_ratio;
  return !score.is_passing() && (may_be_outlier || has_few_rows);
}

std::int64_t get_max_recurring_count(std::int64_t element_count, std::int64_t row_length) {
  return std::min(element_count / 2048, row_length / 2);
}

bool may_pass_wider_bounds(const Score& trial) {
  return !trial.is_passing() && std::isfinite(trial.max_ratio) && trial.rms_error < 0.25;
}

bool is_update_skipped(std::int64_t updated_count, std::int64_t skipped_count) {
  return updated_count >= 64 && 8 * skipped_count > 7 * updated_count;
}

bool has_gross_error(const GrossErrorCounts& counts) {
  return counts.has_non_finite_failure || 2 * counts.failing_row_count > counts.unstable_row_count;
}

bool needs_perturbed_run(const GrossErrorCounts& counts) {
  // A near-tie affects few rows, and one run reproduces it with a probability of at most a half.
  const bool may_be_near_ties =
      !counts.has_non_finite_failure && (counts.failing_row_count <= 8 || counts.unstable_row_count > 0);
  return has_gross_error(counts) && counts.run_count < (may_be_near_ties ? 32 : 8);
}

double compute_update_margin(const Format& format, double max_update, double result_rms) {
  const double fraction = max_update / result_rms;
  return fraction < 1 ? format.relative_margin * std::max(fraction, 0x1p-6) : format.relative_margin;
}

}  // namespace kg::rule
