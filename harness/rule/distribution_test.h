#pragma once
// The parameters of the two-sample Kolmogorov-Smirnov test that judges random ops.

#include <cstdint>
#include <vector>

namespace kg::rule {

/// The probability that one comparison rejects a kernel whose distribution is the reference's.
inline constexpr double distribution_false_alarm_rate = 1e-6;

/// How often the kernel and the reference are each called. Few elements need more calls for the same power.
[[nodiscard]] constexpr std::int64_t get_distribution_sample_count(std::int64_t element_count) {
  return element_count < 4096 ? 512 : 64;
}

struct RankPairs {
  std::vector<std::int64_t> first, second;
};

/// Returns the ranks at which two sorted samples are compared. The first sample is significantly greater if, for some
/// i, its element of rank `first[i]` exceeds the second's of rank `second[i]`. `statistic_count` such tests share the
/// false alarm rate. Empty if the samples are too small to differ significantly.
[[nodiscard]] RankPairs get_critical_ranks(std::int64_t first_count, std::int64_t second_count,
                                           std::int64_t statistic_count);

}  // namespace kg::rule
