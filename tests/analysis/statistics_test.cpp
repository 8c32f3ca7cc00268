#include "harness/analysis/statistics.h"

#include "harness/analysis/policy.h"

#include <gmock/gmock.h>

#include <cmath>

namespace kg {
namespace {

using testing::ElementsAre;
using Samples = std::vector<double>;

constexpr double tick = 0.032;
constexpr std::size_t mebibyte = std::size_t{1} << 20U;

TEST(InterquartileMean, IgnoresSingleOutlier) { EXPECT_EQ(compute_interquartile_mean(Samples{4, 900, 2, 3}), 3.5); }

TEST(InterquartileMean, ReturnsNulloptForEmptyInput) { EXPECT_EQ(compute_interquartile_mean({}), std::nullopt); }

TEST(InterquartileMean, InterpolatesBetweenClockTicks) {
  EXPECT_EQ(compute_interquartile_mean(Samples{1, 1, 1, 2, 2, 2, 2, 2}), 1.75);
}

TEST(GeometricMean, CancelsReciprocalRatios) {
  EXPECT_DOUBLE_EQ(compute_geometric_mean(Samples{4, 0.25}).value_or(0), 1);
}

TEST(Deciles, IncludeMinimumAndMaximum) {
  EXPECT_THAT(compute_deciles(Samples{20, 0}), ElementsAre(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20));
}

TEST(EstimateTime, MatchesYuenIntervalOfKnownSample) {
  // The middle half is 3, 4, 5, 6. Winsorised, the squares about 4.5 sum to 14, and t(3) is 3.1824.
  const Interval time = estimate_time(Samples{1, 8, 2, 70, 3, 6, 4, 5});
  EXPECT_DOUBLE_EQ(time.value, 4.5);
  EXPECT_NEAR(time.high - time.value, 3.1824 * std::sqrt(14.0 / 12), 1e-3);
}

TEST(EstimateTime, IntervalOfEqualSamplesReflectsClockResolution) {
  const Interval time = estimate_time(Samples(16, 1.376), {.tick = tick});
  EXPECT_GT(compute_relative_half_width(time), 0.004);
}

TEST(EstimateSpeedup, CancelsDriftCommonToBothKernels) {
  const Interval speedup = estimate_speedup(Samples{20, 24, 30, 38, 48, 60}, Samples{10, 12, 15, 19, 24, 30});
  EXPECT_NEAR(speedup.low, 2, 1e-9);
  EXPECT_NEAR(speedup.high, 2, 1e-9);
}

TEST(BalancedOrder, EachBlockIsAPermutationAndItsReverse) {
  std::mt19937_64 random(1);
  const std::vector<std::size_t> order = make_balanced_order(3, 41, random);
  ASSERT_EQ(order.size(), 3 * 41);
  std::vector<int> leads(3);
  for (auto block = order.begin(); order.end() - block >= 6; block += 6) {
    EXPECT_THAT(std::vector(block, block + 3), testing::UnorderedElementsAre(0, 1, 2));
    EXPECT_TRUE(std::equal(block, block + 3, std::make_reverse_iterator(block + 6)));
    ++leads[*block];
  }
  EXPECT_THAT(leads, testing::Each(testing::Gt(0)));
}

struct SimulatedGpu {
  const char* name;
  double time_us, noise, outliers, drift_per_call, slot_effect;
};

// One comparison with `repeats: auto`, on a simulated GPU.
Interval simulate_comparison(const SimulatedGpu& gpu, double slowdown, std::mt19937_64& random) {
  std::normal_distribution<double> normal;
  std::uniform_real_distribution<double> uniform;
  std::array<double, 4> slots{};
  for (double& slot : slots) slot = 1 + gpu.slot_effect * normal(random);

  std::array<Samples, 2> samples;
  std::size_t calls = 0;
  Interval speedup;
  const double iteration_us = 2 * std::max(gpu.time_us, 15.0);
  SamplingProgress progress{.cap_us = compute_time_cap_us(cuda, 2, iteration_us), .iteration_us = iteration_us};
  while (const std::size_t iteration_count = plan_iteration_count(progress)) {
    for (const std::size_t side : make_balanced_order(2, iteration_count, random)) {
      double time = gpu.time_us * (side == 1 ? slowdown : 1) * std::exp(gpu.noise * normal(random));
      time *= slots[calls % slots.size()] * (1 + gpu.drift_per_call * static_cast<double>(calls));
      if (uniform(random) < gpu.outliers) time *= 1 + uniform(random);
      samples[side].push_back(tick * std::floor(time / tick + uniform(random)));
      ++calls;
    }
    speedup = estimate_speedup(samples[0], samples[1], {.tick = tick, .stopped_early = true});
    progress.iteration_count += iteration_count;
    progress.spent_us += static_cast<double>(iteration_count) * iteration_us;
    progress.half_width = compute_relative_half_width(speedup);
  }
  return speedup;
}

class AutomaticRepeats : public testing::TestWithParam<SimulatedGpu> {
 protected:
  static double compute_success_rate(double slowdown, bool (*is_success)(const Interval&)) {
    constexpr int runs = 1000;
    std::mt19937_64 random(2027);
    int success_count = 0;
    for (int run = 0; run < runs; ++run)
      success_count += is_success(simulate_comparison(GetParam(), slowdown, random)) ? 1 : 0;
    RecordProperty("successes_of_1000", success_count);
    return static_cast<double>(success_count) / runs;
  }
};

TEST_P(AutomaticRepeats, IntervalOfAKernelAgainstItselfCoversOne) {
  EXPECT_GE(compute_success_rate(1, [](const Interval& speedup) { return speedup.low <= 1 && 1 <= speedup.high; }),
            0.945);
}

TEST_P(AutomaticRepeats, DetectsOnePercentSlowdown) {
  EXPECT_GE(compute_success_rate(1.01, [](const Interval& speedup) { return speedup.high < 1; }), 0.95);
}

INSTANTIATE_TEST_SUITE_P(Machines, AutomaticRepeats,
                         testing::Values(SimulatedGpu{"tiny", 1.4, 0.015, 0.02, 0, 0},
                                         SimulatedGpu{"steady", 20, 0.0005, 0, 0, 0},
                                         SimulatedGpu{"near_the_target", 20, 0.009, 0, 0, 0},
                                         SimulatedGpu{"noisy", 20, 0.025, 0.05, 0, 0},
                                         SimulatedGpu{"uneven_slots", 20, 0.003, 0, 0, 0.01},
                                         SimulatedGpu{"heating_up", 1400, 0.003, 0, 0.001, 0}),
                         [](const auto& info) { return info.param.name; });

TEST(Stopping, RespectsTimeCapAfterMinimumSamples) {
  EXPECT_EQ(plan_iteration_count(
                {.iteration_count = 40, .half_width = 0.1, .spent_us = 900, .cap_us = 1000, .iteration_us = 10}),
            10);
  EXPECT_EQ(plan_iteration_count(
                {.iteration_count = 40, .half_width = 0.1, .spent_us = 1100, .cap_us = 1000, .iteration_us = 10}),
            0);
}

TEST(Stopping, TakesFourSamplesEvenBeyondTimeCap) {
  EXPECT_EQ(plan_iteration_count({.cap_us = 9e4, .iteration_us = 5e6}), 4);
}

TEST(Stopping, ContinuesTo32SamplesWithinTimeCap) {
  EXPECT_GT(plan_iteration_count(
                {.iteration_count = 4, .half_width = 0.001, .spent_us = 40, .cap_us = 4000, .iteration_us = 10}),
            0);
  EXPECT_EQ(plan_iteration_count(
                {.iteration_count = 32, .half_width = 0.001, .spent_us = 320, .cap_us = 4000, .iteration_us = 10}),
            0);
}

CacheWorkload make_gpu_workload(std::size_t bytes) {
  return {
      .device = cuda, .cache_bytes = 50 * mebibyte, .tensor_bytes = bytes, .traffic_bytes = static_cast<double>(bytes)};
}

TEST(CachePlan, EvictsSlotByRotationOrFlushAtEverySize) {
  for (std::size_t bytes = 1; bytes < 1000 * mebibyte; bytes += bytes / 2 + 1) {
    for (const std::size_t max_slot_count : {0, 1, 3, 1000}) {
      const CachePlan plan = plan_cache(make_gpu_workload(bytes), max_slot_count);
      EXPECT_THAT(plan.slots, testing::AllOf(testing::Ge(1), testing::Le(std::max<std::size_t>(max_slot_count, 1))));
      EXPECT_TRUE((plan.slots - 1) * bytes >= 150 * mebibyte || plan.flush_bytes >= 100 * mebibyte) << bytes;
    }
  }
}

TEST(CachePlan, FlushesBeforeEveryCallForFixedStateOrSparseAccess) {
  CacheWorkload weights = make_gpu_workload(64 * mebibyte);
  weights.has_fixed_state = true;
  CacheWorkload gather = make_gpu_workload(4096 * mebibyte);
  gather.traffic_bytes = mebibyte;
  for (const CacheWorkload& workload : {weights, gather}) {
    EXPECT_THAT(plan_cache(workload, 100), testing::FieldsAre(1, 100 * mebibyte));
  }
}

TEST(CachePlan, FlushesRestoredInputsEvenWithEnoughSlots) {
  CacheWorkload workload = make_gpu_workload(64 * mebibyte);
  EXPECT_EQ(plan_cache(workload, 100).flush_bytes, 0);
  workload.changes_inputs = true;
  EXPECT_GT(plan_cache(workload, 100).flush_bytes, 0);
}

TEST(CachePlan, WarmUsesOneSlotAndNoFlush) {
  CacheWorkload workload = make_gpu_workload(mebibyte);
  workload.cold = false;
  EXPECT_THAT(plan_cache(workload, 100), testing::FieldsAre(1, 0));
}

}  // namespace
}  // namespace kg
