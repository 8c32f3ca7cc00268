#pragma once
// Computes the scales and the conditioning of an output from summaries of R and T.

#include <kernelgate/types.h>

#include "harness/rule/rule.h"

#include <span>
#include <vector>

namespace kg::rule {

/// A shorter row is too small a sample of its scale, so an output with such rows is treated as a single row.
inline constexpr std::int64_t min_row_length = 32;

/// Requires `dtype` to be float64, float32, float16 or bfloat16.
[[nodiscard]] Format make_format(DType dtype);

/// Whether all trials of an output with this shape are retained and treated as a single row.
[[nodiscard]] bool is_pooled_across_trials(std::int64_t row_length, std::int64_t element_count);

/// Whether the values above the mask threshold are mask fills. Large values that vary, and that are not separated from
/// the ordinary values by a gap, are results: excluding them would make s too small.
[[nodiscard]] bool are_large_values_fills(const ReferenceSummary& output);

struct OutputScales {
  std::vector<RowScale> rows;
  Conditioning conditioning;
  double error_squares = 0;  ///< The sum of (E / s)^2.
};

/// The lower limits of a row's s, besides its own RMS.
struct ScaleFloor {
  double min_scale = 0;
  bool has_independent_rows = false;  ///< If false, the RMS of the whole output is a limit too.
};

/// If `has_truth` is false, T is R, and E is taken to be u * (|T| + s).
[[nodiscard]] OutputScales compute_output_scales(std::span<const ReferenceSummary> rows, const Format& format,
                                                 bool has_truth, const ScaleFloor& floor = {});

}  // namespace kg::rule
