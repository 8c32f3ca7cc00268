#include "harness/rule/trial_schedule.h"
#include "harness/rule/value_domain.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace kg::rule {
namespace {

// The count in the section "Faults that a single comparison misses" of docs/gate.md.
TEST(TrialSchedule, MandatoryTrialsMakeSevenCalls) {
  int call_count = 0;
  for (std::int64_t index = 0; index < min_trial_count; ++index) call_count += 1 + get_repeat_count(index);
  EXPECT_EQ(call_count, 7);
  EXPECT_EQ(get_repeat_count(min_trial_count), 0);
}

TEST(TrialSchedule, VerifiesTwentyTimedCallsWithinOneSecond) {
  EXPECT_EQ(get_verified_call_count(std::nullopt, 10), 20);
  EXPECT_EQ(get_verified_call_count(4, 10), 20);
  EXPECT_EQ(get_verified_call_count(100, 10), 100);
  EXPECT_EQ(get_verified_call_count(std::nullopt, 2e5), 5);
  EXPECT_EQ(get_verified_call_count(std::nullopt, 1e7), 1);
}

template <typename Distribution>
std::vector<double> draw_sample(Distribution distribution, std::size_t count, std::mt19937_64& random) {
  std::vector<double> sample(count);
  std::ranges::generate(sample, [&] { return distribution(random); });
  return sample;
}

TEST(ValueDomain, OfNormalSampleIsUnboundedWithItsScale) {
  std::mt19937_64 random(6);
  for (int run = 0; run < 50; ++run) {
    const double deviation = std::ldexp(1, run % 20 - 10);
    std::vector<double> sample = draw_sample(std::normal_distribution(0.0, deviation), 2048, random);
    sample[random() % sample.size()] *= 1000;
    const ValueSummary summary = classify_float_values(sample, 1 << (3 + run % 9));
    EXPECT_EQ(summary.domain, ValueDomain::unbounded) << run;
    EXPECT_NEAR(summary.scale, deviation, deviation / 8) << run;
  }
}

TEST(ValueDomain, OfUniformOneSignedOrClampedSampleIsBounded) {
  std::mt19937_64 random(7);
  std::vector<double> clamped = draw_sample(std::normal_distribution(), 4096, random);
  for (double& value : clamped) value = std::clamp(value, -2.0, 2.0);
  for (const std::vector<double>& sample : {draw_sample(std::uniform_real_distribution(-8.0, 8.0), 4096, random),
                                            draw_sample(std::exponential_distribution(), 4096, random), clamped}) {
    EXPECT_EQ(classify_float_values(sample, 64).domain, ValueDomain::bounded);
  }
}

TEST(ValueDomain, KeepsStructure) {
  std::mt19937_64 random(8);
  const std::vector<double> normal = draw_sample(std::normal_distribution(), 1024, random);
  const auto classify_rows = [&](auto transform_row) {
    std::vector<double> sample = normal;
    for (std::size_t begin = 0; begin < sample.size(); begin += 64) transform_row(std::span(sample).subspan(begin, 64));
    return classify_float_values(sample, 64).domain;
  };
  const auto normalize_row = [](std::span<double> row) {
    const double norm = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    for (double& value : row) value /= norm;
  };
  EXPECT_EQ(classify_rows([](auto row) { std::ranges::sort(row); }), ValueDomain::restricted);
  EXPECT_EQ(classify_rows(normalize_row), ValueDomain::rows);
  EXPECT_EQ(classify_rows([](auto row) { std::ranges::copy(row.first(32), row.begin() + 32); }), ValueDomain::rows);
  EXPECT_EQ(classify_rows([](auto row) { std::ranges::fill(row, 1); }), ValueDomain::uniform);
  EXPECT_EQ(classify_float_values(std::vector{0.0, 1.0, 1.0, 0.0}, 4).domain, ValueDomain::mask);
  EXPECT_EQ(classify_float_values(std::vector{1e-5}, 1).domain, ValueDomain::restricted);
}

}  // namespace
}  // namespace kg::rule
