#pragma once
// Decides how many trials a kernel gets on its declared inputs, and how often it is called in each.

#include <algorithm>
#include <cstdint>
#include <optional>

namespace kg::rule {

/// Every kernel that has not failed yet gets this many trials.
inline constexpr std::int64_t min_trial_count = 3;
/// A kernel whose failure is inconclusive gets up to this many.
inline constexpr std::int64_t max_trial_count = 32;

/// How many times the first call of trial `trial_index` is repeated on the same inputs, to detect races.
[[nodiscard]] constexpr int get_repeat_count(std::int64_t trial_index) {
  if (trial_index == 0) return 2;
  return trial_index < min_trial_count ? 1 : 0;
}

/// How many consecutive calls of the timing loop are verified. 20 calls include any that is wrong once in 20, unless
/// they would take over a second. A stated number of `repeats` raises the count.
[[nodiscard]] constexpr std::size_t get_verified_call_count(std::optional<std::int64_t> repeats, double call_us) {
  constexpr double max_duration_us = 1e6;
  const auto count = static_cast<double>(std::clamp<std::int64_t>(repeats.value_or(0), 20, 200));
  return static_cast<std::size_t>(std::clamp(max_duration_us / std::max(call_us, 1.0), 1.0, count));
}

}  // namespace kg::rule
