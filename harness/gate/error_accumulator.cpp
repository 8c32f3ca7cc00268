#include "harness/gate/error_accumulator.h"

#include "harness/gate/failure_analysis.h"
#include "harness/rule/acceptance_policy.h"
#include "support/error.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/view_as_real.h>

#include <format>

namespace kg {
namespace {

std::string format_factor(double factor) { return std::format("{:.{}g}×", factor, factor < 1000 ? 3 : 2); }

}  // namespace

void ErrorAccumulator::add_trial(TrialOutput output, const rule::ErrorTotals& comparison) {
  if (!output.expected.is_pooled()) return accumulate_trial(std::move(output), comparison);
  output.candidate = output.candidate.clone();
  retained_.push_back(std::move(output));
}

void ErrorAccumulator::update_recurring_errors(const TrialOutput& output, bool has_suspect) {
  const bool is_first = trial_count_ == 0;
  const bool may_recur =
      is_first || (recurring_errors_.defined() && recurring_errors_.sizes() == output.expected.get_reference().sizes());
  if (!has_suspect || !may_recur) return recurring_errors_.reset();
  at::Tensor flags;
  (void)output.expected.compare_candidate(output.candidate, &flags);
  recurring_errors_ = is_first ? flags.ne(0) : recurring_errors_.logical_and(flags);
  const std::int64_t row_length = flags.dim() == 0 ? 1 : flags.size(-1);
  const std::int64_t max_count = output.has_fixed_inputs ? rule::get_max_recurring_count(flags.numel(), row_length) : 0;
  if (recurring_errors_.count_nonzero().item<std::int64_t>() <= max_count) recurring_errors_.reset();
}

void ErrorAccumulator::accumulate_trial(TrialOutput output, const rule::ErrorTotals& comparison) {
  totals_ += comparison;
  format_ = output.expected.get_format();
  update_recurring_errors(output, comparison.errors.has_suspect);
  ++trial_count_;

  const rule::Score score = rule::score_single_trial(comparison, format_);
  if (!score.is_passing() && (!worst_ || score.get_error_ratio() > worst_error_ratio_)) {
    worst_error_ratio_ = score.get_error_ratio();
    output.candidate = output.candidate.clone();
    worst_ = std::move(output);
  }
}

ErrorAccumulator ErrorAccumulator::pool_retained_trials() const {
  ErrorAccumulator pooled = *this;
  pooled.retained_.clear();
  std::vector<ExpectedOutput> expected;
  expected.reserve(retained_.size());
  for (const TrialOutput& output : retained_) expected.push_back(output.expected);
  ExpectedOutput::pool_trials(expected);
  for (std::size_t i = 0; i < retained_.size(); ++i) {
    TrialOutput output = retained_[i];
    output.expected = expected[i];
    pooled.accumulate_trial(std::move(output), expected[i].compare_candidate(retained_[i].candidate));
  }
  return pooled;
}

rule::Score ErrorAccumulator::compute_score() const {
  if (!retained_.empty()) return pool_retained_trials().compute_score();
  return rule::score_all_trials(totals_, format_, recurring_errors_.defined());
}

Rejection ErrorAccumulator::make_rejection(const std::string& output_name) const {
  if (!retained_.empty()) return pool_retained_trials().make_rejection(output_name);
  if (!worst_) throw HarnessError(std::format("output '{}' fails the rule, but none of its trials does", output_name));
  const rule::Score score = compute_score();
  const ExpectedOutput& expected = worst_->expected;
  const at::Tensor candidate = worst_->candidate.is_complex() ? at::view_as_real(worst_->candidate) : worst_->candidate;
  at::Tensor failing;
  const rule::ErrorStatistics errors = expected.compare_candidate(candidate, &failing).errors;
  std::string description;
  if (score.max_ratio > 1 && (errors.max_ratio > 1 || errors.has_mismatch)) {
    failing = failing.ge(rule::failed_flag);
    description = errors.has_mismatch ? "wrong, or with a NaN or infinity mismatch"
                                      : std::format("off by up to {} the bound", format_factor(errors.max_ratio));
  } else if (score.has_recurring_error && recurring_errors_.sizes() == failing.sizes()) {
    failing = recurring_errors_;
    description = "beyond rounding error in every trial";
  } else {
    const at::Tensor error = (candidate - expected.get_truth()).abs_().nan_to_num_(0, 0, 0);
    failing = error.gt((expected.get_reference() - expected.get_truth()).abs_().nan_to_num_(0, 0, 0))
                  .logical_or_(error.eq(error.max()));
    description = std::format("less accurate than the reference, and the RMS error is {} its bound",
                              format_factor(score.rms_ratio));
  }
  Failure failure =
      analyze_failure({candidate, expected.get_reference(), expected.get_truth(), failing, worst_->poison});
  failure.tensor = output_name;
  failure.trial = worst_->trial_name;
  if (errors.has_mismatch && failure.kind == "values") failure.kind = "non_finite";
  Rejection rejection(format_failure(failure, failure.kind == "unwritten" ? "wrong" : description), failure);
  if (std::isfinite(score.get_error_ratio()) && failure.kind == "values") {
    rejection.error_ratio = score.get_error_ratio();
    rejection.max_abs_error = score.max_abs_error;
    rejection.mean_error = score.rms_error;
  }
  return rejection;
}

}  // namespace kg
