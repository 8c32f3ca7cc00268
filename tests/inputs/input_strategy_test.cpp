#include "harness/inputs/input_strategy.h"

#include <gmock/gmock.h>

#include "support/error.h"

namespace kg {
namespace {

class InputStrategyTest : public testing::Test {
 protected:
  [[nodiscard]] MemoryFootprint compute_footprint() const { return compute_declared_footprint(workload_); }

  [[nodiscard]] TrialPlan find_named_trial(std::string_view name) const {
    return find_trial(name, workload_, [this] { return compute_footprint(); });
  }

  OpDef op_{.name = "op", .axes = {{.name = "n"}}, .inputs = {{.name = "x", .shape = {"n"}}}};
  Case workload_{.op = &op_, .axes = {{"n", std::int64_t{100}}}};
};

TEST_F(InputStrategyTest, FindTrialInvertsEveryTrialName) {
  for (const StrategyTier tier : {StrategyTier::declared, StrategyTier::extended, StrategyTier::stress}) {
    const std::vector<TrialPlan> plans = plan_trials(tier, workload_, compute_footprint());
    EXPECT_FALSE(plans.empty());
    for (const TrialPlan& plan : plans) {
      const TrialPlan found = find_named_trial(plan.format_trial_name(2));
      EXPECT_EQ(found.strategy, plan.strategy) << plan.name;
      EXPECT_EQ(found.workload.axes, plan.workload.axes) << plan.name;
      EXPECT_EQ(found.single_trial_index, 2) << plan.name;
    }
  }
}

TEST_F(InputStrategyTest, ReleasedTrialNamesKeepTheirSeedIndices) {
  EXPECT_EQ(find_named_trial("1").get_seed_index(1), 1);
  EXPECT_EQ(find_named_trial("large:1").get_seed_index(1), 101);
  EXPECT_EQ(find_named_trial("stress:nan/1").get_seed_index(1), 1);
  EXPECT_EQ(find_named_trial("stress:n=7/0").workload.get_axis("n"), Value(std::int64_t{7}));
}

TEST_F(InputStrategyTest, FindTrialRejectsUnknownNames) {
  for (const char* name : {"", "x", "1x", "large", "large:", "huge:0", "nan:0", "zero-rows/x:0", "zero-rows/-1:0",
                           "zero-rows/0/1/2:0", "stress:n=8/0", "stress:nan"}) {
    EXPECT_THROW((void)find_named_trial(name), UsageError) << name;
  }
}

TEST_F(InputStrategyTest, TrialNameCarriesInputAndSelector) {
  const TrialPlan plan = find_named_trial("zero-rows/1/27:3");
  EXPECT_EQ(plan.strategy->name, "zero-rows");
  EXPECT_EQ(plan.input_index, 1);
  EXPECT_EQ(plan.selector, 27);
  EXPECT_EQ(plan.format_trial_name(3), "zero-rows/1/27:3");
  EXPECT_EQ(find_named_trial("zero-rows/1:0").selector, std::nullopt);
}

TEST_F(InputStrategyTest, Int32OverflowCaseIsSkippedOnCpu) {
  const TrialPlan plan = find_named_trial("stress:over-2^31-elements/0");
  EXPECT_GT(std::get<std::int64_t>(plan.workload.get_axis("n")), std::int64_t{1} << 31);
  EXPECT_EQ(plan.skip_reason, "tried only on a GPU");
}

}  // namespace
}  // namespace kg
