#include "harness/rule/scales.h"

#include <algorithm>

namespace kg::rule {
namespace {

/// `min_exponent` and `max_exponent` are those of the smallest and the largest normal number.
Format make_ieee_format(int mantissa_bits, int min_exponent, int max_exponent, double relative_margin) {
  const double max_value = std::ldexp(2 - std::ldexp(1.0, -mantissa_bits), max_exponent);
  return {.roundoff = std::ldexp(1.0, -mantissa_bits - 1),
          .min_subnormal = std::ldexp(1.0, min_exponent - mantissa_bits),
          .relative_margin = relative_margin,
          .max_value = max_value,
          .mask_threshold = std::min(5e8, max_value / 2)};
}

double compute_rms(const ReferenceSummary& summary) {
  return summary.count > 0 ? std::sqrt(summary.squares / summary.count) : 0;
}

/// Reorders `values`.
Conditioning summarize_conditioning(std::vector<double>& values) {
  if (values.empty()) return {};
  const auto percentile_90 = values.begin() + (std::ssize(values) * 9 - 1) / 10;
  std::ranges::nth_element(values, percentile_90);
  return {.maximum = *std::max_element(percentile_90, values.end()), .typical = *percentile_90};
}

}  // namespace

Format make_format(DType dtype) {
  if (dtype == float64) return make_ieee_format(52, -1022, 1023, 0x1p-40);
  if (dtype == float16) return make_ieee_format(10, -14, 15, 0x1p-16);
  return make_ieee_format(dtype == float32 ? 23 : 7, -126, 127, 0x1p-16);
}

bool is_pooled_across_trials(std::int64_t row_length, std::int64_t element_count) {
  constexpr std::int64_t max_retained_element_count = 65536;
  return row_length < min_row_length && element_count <= max_retained_element_count;
}

bool are_large_values_fills(const ReferenceSummary& output) {
  if (output.max_fill == 0) return true;
  if (output.count == 0) return false;
  const double min_fill = 1 / output.max_inverse_fill;
  const bool is_constant = output.max_fill < 1.01 * min_fill;
  return min_fill > (is_constant ? 16 : 1024) * output.max_magnitude;
}

OutputScales compute_output_scales(std::span<const ReferenceSummary> rows, const Format& format, bool has_truth,
                                   const ScaleFloor& floor) {
  ReferenceSummary output;
  for (const ReferenceSummary& row : rows) output += row;
  const double min_scale = std::max(floor.min_scale, floor.has_independent_rows ? 0 : compute_rms(output));
  const double u = format.roundoff;

  OutputScales scales;
  scales.rows.reserve(rows.size());
  std::vector<double> conditioning;
  conditioning.reserve(rows.size());
  for (const ReferenceSummary& row : rows) {
    const double row_rms = compute_rms(row);
    const double scale = std::max(row_rms, min_scale) + format.min_subnormal;
    // Since s is at least `min_scale`, the bound alone would accept zeros in a row that is far smaller than the
    // others. If R computes such a row accurately, the typical bound is capped at half of `row_rms`.
    const bool is_accurate = row.max_error < row_rms / 16 && row_rms > 64 * format.min_subnormal / u;
    const bool is_capped = is_accurate && row_rms < scale / 16;
    scales.rows.push_back({.scale = scale,
                           .max_error = has_truth ? row.max_error : u * (row.max_magnitude + scale),
                           .max_typical_base = is_capped ? row_rms / 2 : std::numeric_limits<double>::infinity()});
    conditioning.push_back(has_truth ? row.max_excess / scale : u);
    scales.error_squares += has_truth ? row.error_squares / scale / scale
                                      : u * u * (row.squares / scale / scale + 2 * row.magnitudes / scale + row.count);
  }
  scales.conditioning = summarize_conditioning(conditioning);
  return scales;
}

}  // namespace kg::rule
