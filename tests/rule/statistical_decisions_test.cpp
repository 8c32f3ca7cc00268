#include "harness/rule/bias.h"
#include "harness/rule/distribution_test.h"
#include "tests/rule/rule_fixtures.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <ranges>

namespace kg::rule {
namespace {

TEST(Bias, OfTruncationIsSignificantUnlessReferenceOrNoiseExplainsIt) {
  const Format format = make_format(bfloat16);
  const double truncation = -0.72 * format.roundoff;
  EXPECT_TRUE(is_significant_bias({.value = truncation}, format));
  EXPECT_FALSE(is_significant_bias({.value = truncation, .min_reference = truncation}, format));
  EXPECT_TRUE(is_significant_bias({.value = truncation, .max_reference = -truncation}, format));
  EXPECT_FALSE(is_significant_bias({.value = truncation, .standard_error = -truncation / 3}, format));
}

TEST(Bias, IsScreenedByRmsError) {
  const Format format = make_format(bfloat16);
  const double nearest = 0.42 * format.roundoff;
  EXPECT_FALSE(may_be_biased({.rms_error = nearest, .rms_reference_error = nearest}, format));
  EXPECT_TRUE(may_be_biased({.rms_error = 2 * nearest, .rms_reference_error = nearest}, format));
}

TEST(Bias, IsConfirmedOnlyWithSameSignAndSize) {
  EXPECT_TRUE(is_same_bias({.value = -1.2e-5}, {.value = -1.3e-5}, float32_format));
  EXPECT_FALSE(is_same_bias({.value = -1.2e-5}, {.value = 1.2e-5}, float32_format));
  EXPECT_FALSE(is_same_bias({.value = -1.2e-5}, {.value = -1e-4}, float32_format));
  EXPECT_FALSE(is_same_bias({.value = -1.2e-5}, {}, float32_format));
}

/// Whether a sample of N(`shift`, 1) is significantly greater than one of N(0, 1).
bool is_shift_detected(double shift, std::mt19937_64& random) {
  const auto draw_sorted = [&](double mean) {
    std::vector<double> sample(64);
    std::ranges::generate(sample, [&] { return std::normal_distribution(mean)(random); });
    std::ranges::sort(sample);
    return sample;
  };
  const std::vector<double> first = draw_sorted(shift);
  const std::vector<double> second = draw_sorted(0);
  const RankPairs ranks = get_critical_ranks(64, 64, 10);
  return std::ranges::any_of(std::views::zip(ranks.first, ranks.second),
                             [&](const auto& pair) { return first[std::get<0>(pair)] > second[std::get<1>(pair)]; });
}

TEST(DistributionTest, DetectsShiftAndAcceptsEqualDistributions) {
  std::mt19937_64 random(9);
  for (int run = 0; run < 1000; ++run) {
    EXPECT_FALSE(is_shift_detected(0, random)) << run;
    EXPECT_TRUE(is_shift_detected(3, random)) << run;
  }
}

TEST(DistributionTest, HasNoCriticalRanksForTinySample) { EXPECT_TRUE(get_critical_ranks(4, 64, 10).first.empty()); }

}  // namespace
}  // namespace kg::rule
