#include "harness/rule/distribution_test.h"

#include <cmath>

namespace kg::rule {

RankPairs get_critical_ranks(std::int64_t first_count, std::int64_t second_count, std::int64_t statistic_count) {
  const auto first_size = static_cast<double>(first_count);
  const auto second_size = static_cast<double>(second_count);
  // Each statistic is tested in both directions.
  const double log_odds = std::log(2 * static_cast<double>(statistic_count) / distribution_false_alarm_rate);
  const double min_distance = std::sqrt(log_odds / 2 * (1 / first_size + 1 / second_size));
  RankPairs ranks;
  for (std::int64_t rank = 0; rank < first_count; ++rank) {
    const double needed_count = std::ceil((static_cast<double>(rank) / first_size + min_distance) * second_size);
    if (needed_count > second_size) break;
    ranks.first.push_back(rank);
    ranks.second.push_back(static_cast<std::int64_t>(needed_count) - 1);
  }
  return ranks;
}

}  // namespace kg::rule
