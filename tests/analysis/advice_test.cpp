#include "harness/analysis/advice.h"

#include "profilers/trace/metric_groups.h"
#include "profilers/trace/metric_names.h"
#include "support/error.h"

#include <gmock/gmock.h>

namespace kg {
namespace {

using testing::Contains;
using testing::HasSubstr;

// Counters that are not in `overrides` get values that trigger no advice.
Diagnosis diagnose_metrics(Metrics overrides) {
  overrides.insert(
      {{metric::duration_ns, 1e5}, {metric::achieved_occupancy, 80}, {metric::threads_per_instruction, 32}});
  for (const std::string& name : get_group_metrics({}, true)) overrides.emplace(name, 0);
  return diagnose_bottleneck(overrides);
}

TEST(Bound, PrefersDramOverSlightlyHigherL2Utilization) {
  const Diagnosis diagnosis = diagnose_metrics({{metric::dram_utilisation, 84}, {metric::l2_utilisation, 88}});
  EXPECT_EQ(diagnosis.bound, "dram");
  EXPECT_THAT(diagnosis.advice, testing::ElementsAre(HasSubstr("84%")));
}

TEST(Bound, IsTensorCoreForSaturatedTensorPipe) {
  EXPECT_EQ(
      diagnose_metrics({{metric::tensor_pipe, 92}, {metric::l1_utilisation, 70}, {metric::dram_utilisation, 20}}).bound,
      "tensor_core");
}

TEST(Bound, IsBankConflictsOnlyAboveConflictThreshold) {
  Metrics metrics{{metric::shared_utilisation, 95}, {metric::l1_utilisation, 98}, {metric::shared_wavefronts, 3200}};
  EXPECT_EQ(diagnose_metrics(metrics).bound, "shared_memory");
  metrics[metric::bank_conflicts] = 3100;
  EXPECT_EQ(diagnose_metrics(metrics).bound, "bank_conflicts");
  EXPECT_THAT(diagnose_metrics(metrics).advice, Contains(HasSubstr("cause 97%")));
}

TEST(Bound, IsLatencyWithStallAdviceIfNoUnitIsSaturated) {
  const Diagnosis diagnosis =
      diagnose_metrics({{metric::achieved_occupancy, 6}, {metric::get_stall_metric("long_scoreboard"), 81}});
  EXPECT_EQ(diagnosis.bound, "latency");
  EXPECT_THAT(diagnosis.advice, testing::ElementsAre(HasSubstr("occupancy is 6%"),
                                                     HasSubstr("81% of their time waiting for global memory")));
}

TEST(Bound, IsUnknownIfUnitCounterIsMissing) {
  EXPECT_EQ(diagnose_bottleneck({{metric::dram_utilisation, 5}}).bound, "unknown");
  EXPECT_THAT(diagnose_bottleneck({}), testing::FieldsAre("unknown", testing::IsEmpty()));
}

TEST(Advice, ReportsUncoalescedLoadsSpillsAndSmImbalance) {
  const Diagnosis diagnosis = diagnose_metrics({{metric::load_sectors, 3200},
                                                {metric::load_requests, 100},
                                                {metric::local_store_sectors, 64},
                                                {metric::max_sm_cycles, 200},
                                                {metric::mean_sm_cycles, 100},
                                                {metric::min_sm_cycles, 50}});
  EXPECT_THAT(diagnosis.advice, testing::ElementsAre(HasSubstr("32 sectors"), HasSubstr("spill"), HasSubstr("150%")));
}

TEST(MetricGroups, ParseAllSevenProtocolAliases) {
  std::vector<std::string> names;
  for (const char* alias : {"PipeUtilization", "ArithmeticUtilization", "Memory", "MemoryL0", "MemoryUB", "L2Cache",
                            "ResourceConflictRatio"}) {
    names.push_back(parse_metric_group(alias).value_or(""));
  }
  EXPECT_EQ(names, get_metric_group_names());
}

TEST(MetricGroups, SelectOnlyTheirCounters) {
  EXPECT_THAT(get_group_metrics({"DRAM"}, false),
              testing::AllOf(Contains(metric::dram_read_bytes), testing::Not(Contains(metric::tensor_pipe)),
                             testing::Not(Contains(metric::max_sm_cycles))));
  EXPECT_THAT([] { (void)get_group_metrics({"drum"}, true); }, testing::ThrowsMessage<UsageError>(HasSubstr("dram")));
}

}  // namespace
}  // namespace kg
