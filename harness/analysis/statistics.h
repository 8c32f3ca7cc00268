#pragma once
// Estimates and intervals from samples. Pure: no clock, no device. Samples are finite and, for ratios, positive.

#include "harness/protocol/row.h"

#include <random>
#include <span>

namespace kg {

/// The mean of the middle half of the sorted `samples`. Returns std::nullopt if `samples` is empty.
[[nodiscard]] std::optional<double> compute_interquartile_mean(std::span<const double> samples);

/// Returns std::nullopt if `values` is empty.
[[nodiscard]] std::optional<double> compute_geometric_mean(std::span<const double> values);

/// The minimum, the nine deciles and the maximum. Empty if `samples` is empty.
[[nodiscard]] std::vector<double> compute_deciles(std::span<const double> samples);

struct Uncertainty {
  double tick = 0;  ///< The clock's resolution, in the samples' unit. It bounds the interval's width below.
  /// The sample count depended on the samples, which biases their variance low. Widens the interval.
  bool stopped_early = false;
};

/// The interquartile mean with its 95% interval. One sample has no spread, so its interval is the sample itself.
[[nodiscard]] Interval estimate_time(std::span<const double> samples, const Uncertainty& uncertainty = {});

/// The time of `baseline` divided by that of `candidate`, from the log ratios of samples that were taken in pairs.
[[nodiscard]] Interval estimate_speedup(std::span<const double> baseline, std::span<const double> candidate,
                                        const Uncertainty& uncertainty = {});

/// Half the interval's width, divided by its value.
[[nodiscard]] double compute_relative_half_width(const Interval& interval);

/// The `probability` quantile of Student's t.
[[nodiscard]] double compute_t_quantile(double degrees_of_freedom, double probability);

/// A sequence of kernel indices in which each appears `calls_per_kernel` times. It consists of blocks, each a random
/// permutation followed by its reverse.
[[nodiscard]] std::vector<std::size_t> make_balanced_order(std::size_t kernel_count, std::size_t calls_per_kernel,
                                                           std::mt19937_64& random);

}  // namespace kg
