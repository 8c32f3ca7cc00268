#include "harness/analysis/statistics.h"

#include <boost/math/distributions/students_t.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kg {
namespace {

// Stopping as soon as the interval is narrow reduces its coverage. A nominal 97% interval restores 95% in simulation.
constexpr double upper_tail = 0.975;
constexpr double upper_tail_after_stopping = 0.985;

std::vector<double> sort_samples(std::span<const double> samples) {
  std::vector<double> values(samples.begin(), samples.end());
  std::ranges::sort(values);
  return values;
}

double compute_mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

std::span<const double> get_middle_half(std::span<const double> sorted_samples) {
  const std::size_t trimmed = sorted_samples.size() / 4;
  return sorted_samples.subspan(trimmed, sorted_samples.size() - 2 * trimmed);
}

// Yuen's standard error of a trimmed mean. The two samples of a block are adjacent in time and in memory, so their
// covariance is added if it is positive.
double compute_trimmed_standard_error(std::span<const double> samples, std::span<const double> middle) {
  std::vector<double> winsorised(samples.size());
  std::ranges::transform(samples, winsorised.begin(),
                         [&](double value) { return std::clamp(value, middle.front(), middle.back()); });
  const double centre = compute_mean(winsorised);
  double squares = 0;
  double block_products = 0;
  for (std::size_t index = 0; index < winsorised.size(); ++index) {
    const double deviation = winsorised[index] - centre;
    squares += deviation * deviation;
    if (index % 2 == 1) block_products += 2 * deviation * (winsorised[index - 1] - centre);
  }
  const auto kept = static_cast<double>(middle.size());
  return std::sqrt((squares + std::max(block_products, 0.0)) / (kept * (kept - 1)));
}

// `rounding` is the standard deviation that the clock's resolution adds to one sample. It is added explicitly, since
// the winsorized variance is zero if the middle half of the samples are equal.
Interval estimate_trimmed_mean(std::span<const double> samples, double rounding, bool stopped_early) {
  const std::vector<double> sorted_samples = sort_samples(samples);
  const std::span<const double> middle = get_middle_half(sorted_samples);
  const double value = compute_mean(middle);
  if (middle.size() < 2) return {value, value, value};
  const double error = std::hypot(compute_trimmed_standard_error(samples, middle),
                                  rounding / std::sqrt(static_cast<double>(samples.size())));
  const double half_width = error * compute_t_quantile(static_cast<double>(middle.size() - 1),
                                                       stopped_early ? upper_tail_after_stopping : upper_tail);
  return {value, value - half_width, value + half_width};
}

// A duration is the difference of two timestamps, each rounded down to a tick.
double compute_rounding_deviation(double tick) { return tick / std::sqrt(6.0); }

}  // namespace

std::optional<double> compute_interquartile_mean(std::span<const double> samples) {
  if (samples.empty()) return std::nullopt;
  return compute_mean(get_middle_half(sort_samples(samples)));
}

std::optional<double> compute_geometric_mean(std::span<const double> values) {
  if (values.empty()) return std::nullopt;
  double logs = 0;
  for (const double value : values) logs += std::log(value);
  return std::exp(logs / static_cast<double>(values.size()));
}

std::vector<double> compute_deciles(std::span<const double> samples) {
  if (samples.empty()) return {};
  const std::vector<double> sorted_samples = sort_samples(samples);
  std::vector<double> values;
  for (std::size_t tenth = 0; tenth <= 10; ++tenth) {
    const std::size_t position = tenth * (sorted_samples.size() - 1);
    values.push_back(std::lerp(sorted_samples[position / 10], sorted_samples[(position + 9) / 10],
                               static_cast<double>(position % 10) / 10));
  }
  return values;
}

Interval estimate_time(std::span<const double> samples, const Uncertainty& uncertainty) {
  Interval time =
      estimate_trimmed_mean(samples, compute_rounding_deviation(uncertainty.tick), uncertainty.stopped_early);
  time.low = std::max(time.low, 0.0);
  return time;
}

Interval estimate_speedup(std::span<const double> baseline, std::span<const double> candidate,
                          const Uncertainty& uncertainty) {
  std::vector<double> logs(baseline.size());
  std::ranges::transform(baseline, candidate, logs.begin(),
                         [](double slow, double fast) { return std::log(slow / fast); });
  const double rounding = compute_rounding_deviation(uncertainty.tick) *
                          std::hypot(1 / std::ranges::min(baseline), 1 / std::ranges::min(candidate));
  const Interval ratio = estimate_trimmed_mean(logs, rounding, uncertainty.stopped_early);
  return {std::exp(ratio.value), std::exp(ratio.low), std::exp(ratio.high)};
}

double compute_relative_half_width(const Interval& interval) {
  return (interval.high - interval.low) / (2 * interval.value);
}

double compute_t_quantile(double degrees_of_freedom, double probability) {
  return boost::math::quantile(boost::math::students_t(degrees_of_freedom), probability);
}

std::vector<std::size_t> make_balanced_order(std::size_t kernel_count, std::size_t calls_per_kernel,
                                             std::mt19937_64& random) {
  std::vector<std::size_t> permutation(kernel_count);
  std::iota(permutation.begin(), permutation.end(), 0);
  std::vector<std::size_t> order;
  order.reserve(kernel_count * calls_per_kernel);
  for (std::size_t call = 0; call < calls_per_kernel; ++call) {
    if (call % 2 == 0) {
      std::ranges::shuffle(permutation, random);
    } else {
      std::ranges::reverse(permutation);
    }
    order.insert(order.end(), permutation.begin(), permutation.end());
  }
  return order;
}

}  // namespace kg
