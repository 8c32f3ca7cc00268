// Tests of metric names, occupancy and throttle reasons, none of which needs a GPU.

#include "profilers/cuda/gpu.h"
#include "profilers/cuda/counters.h"
#include "profilers/cuda/gpu_status.h"
#include "profilers/trace/metric_groups.h"
#include "tests/profilers/cupti_availability.h"

#include <gmock/gmock.h>

namespace kg {
namespace {

TEST(Metrics, AllRequestedCountersExistOnAmpereAndHopper) {
  if (!is_cupti_callable()) GTEST_SKIP() << cupti_skip_reason;
  for (const char* chip : {"GA100", "GH100"})
    EXPECT_THAT(find_unknown_metrics(get_group_metrics({}, true), chip), testing::IsEmpty()) << chip;
}

TEST(Metrics, UnknownCounterDoesNotInvalidateLaterOnes) {
  if (!is_cupti_callable()) GTEST_SKIP() << cupti_skip_reason;
  EXPECT_THAT(find_unknown_metrics({"no__such.sum", "dram__bytes_read.sum"}, "GH100"),
              testing::ElementsAre("no__such.sum"));
}

Occupancy compute_h100_occupancy(int threads, std::uint16_t registers, std::uint32_t shared_bytes) {
  const GpuProperties gpu{.major = 9,
                          .multiprocessors = 132,
                          .threads_per_block = 1024,
                          .threads_per_sm = 2048,
                          .registers_per_block = 65536,
                          .registers_per_sm = 65536,
                          .shared_per_block = 49152,
                          .shared_per_block_opt_in = 232448,
                          .shared_per_sm = 233472,
                          .shared_reserved_per_block = 1024};
  return compute_theoretical_occupancy({.block = {threads, 1, 1}, .shared_bytes = shared_bytes, .registers = registers},
                                       gpu);
}

TEST(Occupancy, ReportsLimitingResource) {
  EXPECT_THAT(compute_h100_occupancy(256, 32, 0), testing::FieldsAre(1, "warps"));
  EXPECT_THAT(compute_h100_occupancy(256, 128, 0), testing::FieldsAre(0.25, "registers"));
  EXPECT_THAT(compute_h100_occupancy(256, 32, 200000), testing::FieldsAre(0.125, "shared memory"));
  EXPECT_THAT(compute_h100_occupancy(32, 32, 0), testing::FieldsAre(0.5, "blocks"));
}

TEST(ThrottleReasons, DecodesEachNvmlBit) {
  using testing::ElementsAre;
  EXPECT_THAT(decode_throttle_reasons(0x004), ElementsAre("power cap"));
  EXPECT_THAT(decode_throttle_reasons(0x020), ElementsAre("temperature"));
  EXPECT_THAT(decode_throttle_reasons(0x068), ElementsAre("hardware slowdown", "temperature"));
  EXPECT_THAT(decode_throttle_reasons(0x080), ElementsAre("power brake"));
  EXPECT_THAT(decode_throttle_reasons(0x600), ElementsAre("board limit", "reliability"));
}

TEST(ThrottleReasons, IgnoresIdlenessAndConfiguredClocks) {
  EXPECT_THAT(decode_throttle_reasons(0x001 | 0x002 | 0x010 | 0x100), testing::IsEmpty());
}

}  // namespace
}  // namespace kg
