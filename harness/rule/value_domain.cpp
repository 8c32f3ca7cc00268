#include "harness/rule/value_domain.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <vector>

namespace kg::rule {
namespace {

// Fewer values show no distribution, and are usually settings such as an epsilon.
constexpr std::size_t min_classified_count = 8;
constexpr std::size_t max_moment_sample_count = 4096;

double select_median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// True for quantized, sparse and tiled values. Of 256 random bfloat16 values, over 70% are distinct.
bool has_many_duplicates(std::span<const double> sample) {
  const std::size_t count = std::min<std::size_t>(sample.size(), 256);
  const std::span<const double> middle = sample.subspan((sample.size() - count) / 2 / count * count, count);
  std::vector<double> values(middle.begin(), middle.end());
  std::ranges::sort(values);
  return std::ranges::unique(values).size() * 10 >= values.size() * 4;
}

/// Whether the rows have equal sums of `term`, to well within the spread that independent values would give.
bool have_equal_row_sums(std::span<const double> sample, std::int64_t row_length, double (*term)(double)) {
  std::vector<double> sums;
  double squares = 0;
  for (const auto row : sample | std::views::chunk(row_length)) {
    sums.push_back(std::ranges::fold_left(row | std::views::transform(term), 0.0, std::plus{}));
    for (const double value : row) squares += term(value) * term(value);
  }
  const double tolerance = std::sqrt(squares / static_cast<double>(sums.size())) / 32;
  const auto [low, high] = std::ranges::minmax(sums);
  const bool is_normalized = std::abs(low - 1) < 0x1p-7 && std::abs(high - 1) < 0x1p-7;
  return row_length > 1 && high - low < tolerance && (sums.size() >= 4 || is_normalized);
}

/// True for a uniform, a clamped or a saturated distribution.
bool has_bounded_support(std::span<const double> sample) {
  const auto count = static_cast<double>(sample.size());
  const double mean = std::ranges::fold_left(sample, 0.0, std::plus{}) / count;
  double second_moment = 0;
  double fourth_moment = 0;
  for (const double value : sample) {
    second_moment += std::pow(value - mean, 2) / count;
    fourth_moment += std::pow(value - mean, 4) / count;
  }
  const auto count_at_maximum = static_cast<double>(std::ranges::count(sample, std::ranges::max(sample)));
  // The kurtosis of a uniform distribution is 1.8, and that of a normal one is 3.
  return fourth_moment < 2.2 * second_moment * second_moment || count_at_maximum > 2 + count / 100;
}

}  // namespace

bool are_rows_monotonic(std::span<const double> sample, std::int64_t row_length) {
  return std::ranges::all_of(
      sample | std::views::chunk(row_length < 3 ? std::ssize(sample) : row_length),
      [](const auto& row) { return std::ranges::is_sorted(row) || std::ranges::is_sorted(row, std::greater{}); });
}

ValueSummary classify_float_values(std::span<const double> sample, std::int64_t row_length) {
  if (sample.empty()) return {};
  const auto [low, high] = std::ranges::minmax(sample);
  const bool is_small = sample.size() < min_classified_count;
  if (low == high) return {low == 1 || !is_small ? ValueDomain::uniform : ValueDomain::restricted, low};
  if (std::ranges::all_of(sample, [](double value) { return value == 0 || value == 1; })) return {ValueDomain::mask};
  if (is_small || are_rows_monotonic(sample, row_length)) return {};
  const bool has_row_structure =
      has_many_duplicates(sample) || have_equal_row_sums(sample, row_length, [](double x) { return x; }) ||
      have_equal_row_sums(sample, row_length, [](double x) { return x * x; }) ||
      (high <= 0 && have_equal_row_sums(sample, row_length, [](double x) { return std::exp(x); }));
  if (has_row_structure) return {ValueDomain::rows};

  const std::span<const double> head = sample.first(std::min(sample.size(), max_moment_sample_count));
  std::vector<double> deviations(head.begin(), head.end());
  const double center = select_median(deviations);
  for (double& value : deviations) value = std::abs(value - center);
  constexpr double normal_median_deviation = 0.6745;
  const bool is_bounded = low >= 0 || high <= 0 || has_bounded_support(head);
  return {is_bounded ? ValueDomain::bounded : ValueDomain::unbounded, center,
          select_median(deviations) / normal_median_deviation};
}

}  // namespace kg::rule
