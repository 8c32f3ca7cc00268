#include "harness/rule/score.h"

#include <algorithm>

namespace kg::rule {

double Score::get_error_ratio() const { return std::max(max_ratio, rms_ratio); }

bool Score::is_passing() const { return get_error_ratio() <= 1 && !has_recurring_error; }

void ErrorTotals::operator+=(const ErrorTotals& other) {
  errors += other.errors;
  element_count += other.element_count;
  reference_error_squares += other.reference_error_squares;
  max_conditioning = std::max(max_conditioning, other.max_conditioning);
  row_count += other.row_count;
}

Score score_single_trial(const ErrorTotals& trial, const Format& format) {
  const ErrorStatistics& errors = trial.errors;
  Score score{.max_ratio = errors.has_mismatch ? std::numeric_limits<double>::infinity() : errors.max_ratio,
              .max_abs_error = errors.max_absolute,
              .has_recurring_error = errors.has_suspect,
              .row_count = trial.row_count};
  if (trial.element_count > 0) {
    score.rms_error = std::sqrt(errors.squares / trial.element_count);
    score.rms_reference_error = std::sqrt(trial.reference_error_squares / trial.element_count);
    score.rms_ratio = score.rms_error / (2 * score.rms_reference_error + format.roundoff + format.relative_margin);
  }
  return score;
}

Score score_all_trials(const ErrorTotals& totals, const Format& format, bool has_recurring_error) {
  Score score = score_single_trial(totals, format);
  const double required = totals.errors.required_conditioning;
  const bool is_covered = totals.max_conditioning > 0 && required <= totals.max_conditioning;
  if (score.max_ratio > 1 && !totals.errors.has_mismatch && is_covered) {
    score.max_ratio = required / totals.max_conditioning;
  }
  score.has_recurring_error = has_recurring_error;
  return score;
}

}  // namespace kg::rule
