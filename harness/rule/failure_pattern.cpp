#include "harness/rule/failure_pattern.h"

#include <algorithm>
#include <cmath>
#include <format>

namespace kg::rule {
namespace {

std::int64_t get_extent(const IndexSet& indices) { return indices.last - indices.first + 1; }

bool is_widespread(const IndexSet& indices) {
  return indices.count * 2 > indices.size && get_extent(indices) * 50 >= indices.size * 49;
}

/// Returns std::nullopt unless `indices` are clustered or evenly spaced.
std::optional<std::string> describe_indices(const IndexSet& indices, std::string_view noun) {
  const bool includes_last = indices.last == indices.size - 1;
  if (indices.count == indices.size) return std::format("every {}", noun);
  if (indices.count == 1) {
    return includes_last ? std::format("the last {}", noun) : std::format("{} {}", noun, indices.first);
  }
  if (indices.count * 2 > get_extent(indices) && !is_widespread(indices)) {
    if (includes_last) return std::format("the last {} {}s", get_extent(indices), noun);
    if (indices.first == 0) return std::format("the first {} {}s", get_extent(indices), noun);
    return std::format("{}s {} to {}", noun, indices.first, indices.last);
  }
  if (indices.count <= 2 || !indices.is_evenly_spaced) return std::nullopt;
  const std::int64_t stride = (indices.last - indices.first) / (indices.count - 1);
  return std::format("one {0} in every {1}, from {0} {2}", noun, stride, indices.first);
}

std::optional<std::string> describe_axes(const IndexSet& elements, const FailingAxes& axes) {
  const auto& [rows, columns] = axes;
  const bool is_flat_tail = elements.last == elements.size - 1 && elements.count == get_extent(elements) &&
                            elements.count % columns.size != 0;
  if (is_flat_tail) return std::nullopt;
  const std::optional<std::string> row_text = describe_indices(rows, "row");
  const std::optional<std::string> column_text = describe_indices(columns, "column");
  if (columns.count < columns.size && column_text) {
    return std::format("{} of {}", *column_text, row_text.value_or(std::format("{} rows", rows.count)));
  }
  const bool are_whole_rows = elements.count * 4 > rows.count * columns.size * 3;
  if (rows.count < rows.size && are_whole_rows) return row_text.value_or(std::format("{} scattered rows", rows.count));
  return std::nullopt;
}

/// How many of `length` indices fall into cell `cell_index` of `cell_count`.
std::int64_t compute_cell_length(std::int64_t cell_index, std::int64_t cell_count, std::int64_t length) {
  return ((cell_index + 1) * length + cell_count - 1) / cell_count -
         (cell_index * length + cell_count - 1) / cell_count;
}

}  // namespace

std::string describe_failure_location(const IndexSet& elements, const std::optional<FailingAxes>& axes) {
  if (axes && elements.count > 1 && elements.count < elements.size) {
    if (std::optional<std::string> text = describe_axes(elements, *axes)) return *std::move(text);
  }
  return describe_indices(elements, "element")
      .value_or(is_widespread(elements) ? "most elements" : "scattered elements");
}

std::optional<std::string> describe_scaling(double factor, double relative_residual, std::int64_t element_count) {
  const bool is_good_fit = element_count >= 4 && relative_residual < 0.2 && std::abs(factor) > 1e-3;
  if (!is_good_fit) return std::nullopt;
  return std::format("scaled by {:.{}g}", factor, std::abs(factor - 1) < 0.01 ? 6 : 4);
}

std::int64_t FailureGrid::get_height() const { return std::min<std::int64_t>(row_count, 24); }
std::int64_t FailureGrid::get_width() const { return std::min<std::int64_t>(column_count, 64); }

std::vector<std::string> format_failure_map(const FailureGrid& grid, std::span<const std::int64_t> failing_counts) {
  const std::int64_t height = grid.get_height();
  const std::int64_t width = grid.get_width();
  std::vector<std::string> lines(height);
  for (std::int64_t y = 0; y < height; ++y) {
    for (std::int64_t x = 0; x < width; ++x) {
      const std::int64_t cell_size =
          compute_cell_length(y, height, grid.row_count) * compute_cell_length(x, width, grid.column_count);
      lines[y] += static_cast<char>('0' + (9 * failing_counts[y * width + x] + cell_size - 1) / cell_size);
    }
  }
  return lines;
}

}  // namespace kg::rule
