#include "harness/gate/expected_output.h"

#include "harness/device/bit_checks.h"
#include "harness/device/device.h"
#include "registry/frame.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <limits>

namespace kg {
namespace {

template <typename Element>
at::Tensor allocate_array(std::int64_t count, at::Device device) {
  return at::empty({count * static_cast<std::int64_t>(sizeof(Element))}, at::TensorOptions(device).dtype(at::kByte));
}

template <typename Real>
at::Tensor make_row_bounds(const rule::OutputScales& scales, const rule::Format& format) {
  at::Tensor bounds = allocate_array<rule::RowBound<Real>>(std::ssize(scales.rows), at::kCPU);
  std::ranges::transform(
      scales.rows, static_cast<rule::RowBound<Real>*>(bounds.data_ptr()),
      [&](const rule::RowScale& row) { return rule::compute_row_bound<Real>(format, row, scales.conditioning); });
  return bounds;
}

void run_summary_pass(const rule::SummaryPass& pass, [[maybe_unused]] bool is_on_gpu) {
#if KG_WITH_CUDA
  if (is_on_gpu) return rule::summarize_on_gpu(pass, get_current_stream(cuda));
#endif
  rule::summarize_on_cpu(pass);
}

rule::ErrorStatistics run_compare_pass(const rule::ComparePass& pass, [[maybe_unused]] bool is_on_gpu) {
#if KG_WITH_CUDA
  if (is_on_gpu) return rule::compare_on_gpu(pass, get_current_stream(cuda));
#endif
  return rule::compare_on_cpu(pass);
}

}  // namespace

ExpectedOutput::ExpectedOutput(const at::Tensor& reference, const at::Tensor& truth, const BoundOptions& options)
    : reference_(resolve_to_real(reference).contiguous()),
      has_truth_(truth.defined()),
      dtype_(from_scalar_type(reference_.scalar_type()).value_or(float32)),
      format_(rule::make_format(dtype_)),
      scale_floor_(options.scale_floor) {
  format_.relative_margin = options.relative_margin.value_or(format_.relative_margin);
  const std::int64_t column_count = get_row_length() < rule::min_row_length ? reference_.numel() : get_row_length();
  tiling_ = {column_count == 0 ? 0 : reference_.numel() / column_count, column_count};

  const at::ScalarType compute_dtype = dtype_ == float64 ? at::kDouble : at::kFloat;
  const bool is_truth_aliased = !has_truth_ && reference_.scalar_type() == compute_dtype;
  truth_ = is_truth_aliased ? reference_ : at::empty(reference_.sizes(), reference_.options().dtype(compute_dtype));

  const at::Tensor wide_truth = has_truth_ ? resolve_to_real(truth).contiguous().to(at::kDouble) : at::Tensor();
  std::vector<rule::ReferenceSummary> rows = summarize_rows(wide_truth);
  if (!rule::are_large_values_fills(summary_)) {
    format_.mask_threshold = std::numeric_limits<double>::infinity();
    rows = summarize_rows(wide_truth);
  }
  set_bounds(rows);
}

void ExpectedOutput::replace_reference_error(const at::Tensor& other_run, const at::Tensor& truth) {
  const at::Tensor reference = reference_;
  *this = ExpectedOutput(other_run, truth, {format_.relative_margin, scale_floor_});
  reference_ = reference;
}

bool ExpectedOutput::is_pooled() const { return rule::is_pooled_across_trials(get_row_length(), reference_.numel()); }

std::vector<rule::ReferenceSummary> ExpectedOutput::summarize_rows(const at::Tensor& wide_truth) {
  at::Tensor tiles = allocate_array<rule::ReferenceSummary>(tiling_.get_tile_count(), reference_.device());
  run_summary_pass({.dtype = dtype_,
                    .tiling = tiling_,
                    .format = format_,
                    .reference = reference_.const_data_ptr(),
                    .truth = wide_truth.defined() ? wide_truth.const_data_ptr<double>() : nullptr,
                    .narrow_truth = truth_.is_same(reference_) ? nullptr : truth_.data_ptr(),
                    .tiles = static_cast<rule::ReferenceSummary*>(tiles.data_ptr())},
                   reference_.is_cuda());
  tiles = tiles.cpu();
  const auto* tile = static_cast<const rule::ReferenceSummary*>(tiles.const_data_ptr());
  std::vector<rule::ReferenceSummary> rows(tiling_.row_count);
  summary_ = {};
  for (rule::ReferenceSummary& row : rows) {
    for (std::int64_t i = 0; i < tiling_.get_tiles_per_row(); ++i) row += *tile++;
    summary_ += row;
  }
  return rows;
}

void ExpectedOutput::set_bounds(std::span<const rule::ReferenceSummary> rows) {
  const rule::OutputScales scales = rule::compute_output_scales(rows, format_, has_truth_, scale_floor_);
  max_conditioning_ = scales.conditioning.maximum;
  error_squares_ = scales.error_squares;
  const at::Tensor bounds =
      dtype_ == float64 ? make_row_bounds<double>(scales, format_) : make_row_bounds<float>(scales, format_);
  row_bounds_ = bounds.to(reference_.device());
}

void ExpectedOutput::pool_trials(std::vector<ExpectedOutput>& trials) {
  rule::ReferenceSummary pooled_row;
  for (const ExpectedOutput& trial : trials) pooled_row += trial.summary_;
  for (ExpectedOutput& trial : trials) {
    trial.set_bounds({&pooled_row, 1});
    trial.error_squares_ /= static_cast<double>(trials.size());
  }
}

rule::ErrorTotals ExpectedOutput::compare_candidate(const at::Tensor& candidate, at::Tensor* flags) const {
  const at::Tensor values = resolve_to_real(candidate).contiguous();
  if (flags != nullptr) *flags = at::empty(reference_.sizes(), reference_.options().dtype(at::kByte));
  const rule::ComparePass pass{.dtype = dtype_,
                               .tiling = tiling_,
                               .format = format_,
                               .candidate = values.const_data_ptr(),
                               .reference = reference_.const_data_ptr(),
                               .narrow_truth = truth_.const_data_ptr(),
                               .row_bounds = row_bounds_.const_data_ptr(),
                               .flags = flags != nullptr ? flags->data_ptr<std::uint8_t>() : nullptr};
  return {.errors = run_compare_pass(pass, reference_.is_cuda()),
          .element_count = summary_.count,
          .reference_error_squares = error_squares_,
          .max_conditioning = max_conditioning_,
          .row_count = tiling_.row_count};
}

rule::Score ExpectedOutput::score_candidate(const at::Tensor& candidate) const {
  return rule::score_single_trial(compare_candidate(candidate), format_);
}

}  // namespace kg
