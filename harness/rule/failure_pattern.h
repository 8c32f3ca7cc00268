#pragma once
// Describes where the failing elements of an output are and what they contain.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace kg::rule {

/// A non-empty subset of the indices from 0 to `size` - 1.
struct IndexSet {
  std::int64_t size = 0, count = 0, first = 0, last = 0;
  bool is_evenly_spaced = false;
};

/// The rows and the columns of an output that contain a failing element.
struct FailingAxes {
  IndexSet rows, columns;
};

/// Returns text such as "the last 7 columns of every row". `axes` is empty unless the output is a matrix.
[[nodiscard]] std::string describe_failure_location(const IndexSet& elements, const std::optional<FailingAxes>& axes);

/// Returns text such as "scaled by 1.5" if the least-squares fit C = `factor` * T explains the failing elements.
/// `relative_residual` is |C - `factor` * T| / |C - T|.
[[nodiscard]] std::optional<std::string> describe_scaling(double factor, double relative_residual,
                                                          std::int64_t element_count);

/// A downsampled view of an output with `row_count` rows and `column_count` columns.
struct FailureGrid {
  std::int64_t row_count = 0, column_count = 0;

  [[nodiscard]] std::int64_t get_height() const;
  [[nodiscard]] std::int64_t get_width() const;
};

/// Returns one digit per cell of `grid`: the failing fraction in ninths, rounded up. `failing_counts` is row-major.
[[nodiscard]] std::vector<std::string> format_failure_map(const FailureGrid& grid,
                                                          std::span<const std::int64_t> failing_counts);

}  // namespace kg::rule
