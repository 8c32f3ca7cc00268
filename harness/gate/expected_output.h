#pragma once

#include "harness/device/tensor_properties.h"
#include "harness/gate/passes.h"
#include "harness/rule/scales.h"
#include "harness/rule/score.h"

#include <ATen/core/Tensor.h>

#include <span>

namespace kg {

/// Replaces the rule's f and the lower limits of its s.
struct BoundOptions {
  std::optional<double> relative_margin;
  rule::ScaleFloor scale_floor;
};

/// R, T and the error bounds of one floating-point output in one trial. Computed once and shared by all kernels.
class ExpectedOutput {
 public:
  /// If `truth` is undefined, T is R, and the error of R is taken to be one rounding.
  ExpectedOutput(const at::Tensor& reference, const at::Tensor& truth, const BoundOptions& options = {});

  /// Derives the bounds from the error of `other_run`, another correct result, instead of that of R.
  void replace_reference_error(const at::Tensor& other_run, const at::Tensor& truth);

  /// Recomputes the bounds of `trials` as if together they were one row. Requires `is_pooled` of each.
  static void pool_trials(std::vector<ExpectedOutput>& trials);

  /// Reads `candidate` and T once. If not null, `flags` receives rule::suspect_flag and rule::failed_flag per element.
  [[nodiscard]] rule::ErrorTotals compare_candidate(const at::Tensor& candidate, at::Tensor* flags = nullptr) const;
  /// The score of `candidate` in this trial alone.
  [[nodiscard]] rule::Score score_candidate(const at::Tensor& candidate) const;

  [[nodiscard]] const at::Tensor& get_reference() const { return reference_; }
  [[nodiscard]] const at::Tensor& get_truth() const { return truth_; }
  [[nodiscard]] const rule::Format& get_format() const { return format_; }
  [[nodiscard]] const rule::ReferenceSummary& get_summary() const { return summary_; }
  [[nodiscard]] double get_rms() const { return std::sqrt(summary_.squares / std::max(summary_.count, 1.0)); }
  /// rms(E / s)
  [[nodiscard]] double get_reference_error() const { return std::sqrt(error_squares_ / std::max(summary_.count, 1.0)); }
  [[nodiscard]] bool is_pooled() const;

 private:
  [[nodiscard]] std::int64_t get_row_length() const { return reference_.dim() == 0 ? 1 : reference_.size(-1); }
  [[nodiscard]] std::vector<rule::ReferenceSummary> summarize_rows(const at::Tensor& wide_truth);
  void set_bounds(std::span<const rule::ReferenceSummary> rows);

  at::Tensor reference_, truth_, row_bounds_;
  bool has_truth_;
  DType dtype_;
  rule::Format format_;
  rule::ScaleFloor scale_floor_;
  rule::Tiling tiling_;
  rule::ReferenceSummary summary_;
  double max_conditioning_ = 0, error_squares_ = 0;
};

}  // namespace kg
