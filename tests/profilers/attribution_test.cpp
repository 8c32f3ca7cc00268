#include "profilers/trace/attribution.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace kg {
namespace {

const std::vector<CallWindow> two_calls{{1000, 2000}, {3000, 4000}};

Activity make_api_call(std::uint64_t time, std::uint32_t correlation, ActivityRole role = ActivityRole::launches_kernel,
                       std::uint32_t thread = 1) {
  return {.start = time,
          .end = time + 10,
          .correlation = correlation,
          .lane = thread,
          .kind = ActivityKind::runtime_api,
          .role = role};
}

Activity make_kernel(std::uint64_t start, std::uint64_t end, std::uint32_t correlation, std::uint32_t graph = 0) {
  return {.start = start, .end = end, .correlation = correlation, .graph = graph, .kind = ActivityKind::kernel};
}

TEST(Attribution, AssignsWorkByLaunchTimeNotExecutionTime) {
  const ClockRecords round = attribute_activities(
      {make_api_call(1100, 1), make_api_call(3100, 2), make_kernel(9000, 10000, 1), make_kernel(10000, 13000, 2)},
      two_calls, false);
  EXPECT_EQ(round.samples[0].union_us, 1);
  EXPECT_EQ(round.samples[1].union_us, 3);
}

TEST(Attribution, UnionCountsOverlapOnceAndOnlySpanIncludesGaps) {
  const Sample sample =
      attribute_activities({make_api_call(1100, 1), make_api_call(1200, 2), make_api_call(1300, 3),
                            make_kernel(5000, 9000, 1), make_kernel(6000, 7000, 2), make_kernel(11000, 12000, 3)},
                           two_calls, false)
          .samples[0];
  EXPECT_EQ(sample.union_us, 5);
  EXPECT_EQ(sample.sum_us, 6);
  EXPECT_EQ(sample.span_us, 7);
}

TEST(Attribution, IncludesLaunchFromAnotherThread) {
  EXPECT_EQ(
      attribute_activities({make_api_call(1100, 1, ActivityRole::launches_kernel, 77), make_kernel(5000, 7000, 1)},
                           two_calls, false)
          .samples[0]
          .union_us,
      2);
}

TEST(Attribution, DropsWorkLaunchedBetweenCalls) {
  const ClockRecords round =
      attribute_activities({make_api_call(2500, 1), make_kernel(3100, 3900, 1)}, two_calls, false);
  EXPECT_FALSE(round.samples[0].did_work);
  EXPECT_FALSE(round.samples[1].did_work);
}

TEST(Attribution, SetsWaitsOnHostOnlyForSynchronizationInsideCall) {
  const ClockRecords round = attribute_activities(
      {make_api_call(1500, 1, ActivityRole::waits), make_api_call(4500, 2, ActivityRole::waits)}, two_calls, false);
  EXPECT_TRUE(round.samples[0].waits_on_host);
  EXPECT_FALSE(round.samples[1].waits_on_host);
}

TEST(Attribution, ThrowsForMissingOrZeroedRecord) {
  EXPECT_THROW((void)attribute_activities({make_api_call(1100, 1)}, two_calls, false), RecordsLost);
  EXPECT_THROW((void)attribute_activities({make_api_call(1100, 1, ActivityRole::launches_graph)}, two_calls, false),
               RecordsLost);
  EXPECT_THROW((void)attribute_activities({make_kernel(5000, 6000, 1)}, two_calls, false), RecordsLost);
  EXPECT_THROW((void)attribute_activities({make_api_call(1100, 1), make_kernel(0, 0, 1)}, two_calls, false),
               RecordsLost);
  EXPECT_THROW((void)attribute_activities({make_api_call(1100, 1), make_kernel(5000, 0, 1)}, two_calls, false),
               RecordsLost);
}

TEST(Attribution, AcceptsLaunchWithoutWorkDuringGraphCapture) {
  const ClockRecords round =
      attribute_activities({make_api_call(1100, 1, ActivityRole::begins_capture), make_api_call(1200, 2),
                            make_api_call(1300, 3, ActivityRole::launches_graph), make_kernel(5000, 6000, 3, 9)},
                           two_calls, false);
  EXPECT_EQ(round.samples[0].union_us, 1);
}

TEST(Attribution, MarkersAssignGraphsWithWrongCorrelationIds) {
  const Activities records{make_api_call(900, 1),      make_api_call(1100, 2, ActivityRole::launches_graph),
                           make_api_call(2900, 3),     make_api_call(3100, 4, ActivityRole::launches_graph),
                           make_kernel(5000, 5100, 1), make_kernel(6000, 7000, 2, 9),
                           make_kernel(8000, 8100, 3), make_kernel(9000, 12000, 2, 9)};
  EXPECT_THROW((void)attribute_activities(records, two_calls, false), RecordsLost);
  const ClockRecords round = attribute_activities(records, two_calls, true);
  EXPECT_EQ(round.samples[0].union_us, 1);
  EXPECT_EQ(round.samples[1].union_us, 3);
}

TEST(Attribution, UnionEqualsBusyTimeForAnyRecordOrder) {
  std::mt19937 random(5);
  for (int run = 0; run < 200; ++run) {
    Activities records;
    std::vector<bool> busy(400);
    for (std::uint32_t launch = 1; launch <= 8; ++launch) {
      const std::uint64_t start = 1 + random() % 300;
      const std::uint64_t length = 1 + random() % 60;
      std::fill_n(busy.begin() + static_cast<int>(start), length, true);
      records.insert(records.end(),
                     {make_api_call(1000 + 20 * launch, launch), make_kernel(start, start + length, launch)});
    }
    std::ranges::shuffle(records, random);
    EXPECT_NEAR(1e3 * attribute_activities(records, two_calls, false).samples[0].union_us,
                std::count(busy.begin(), busy.end(), true), 1e-6);
  }
}

}  // namespace
}  // namespace kg
