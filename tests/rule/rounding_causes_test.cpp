#include "harness/rule/rounding_causes.h"

#include <gmock/gmock.h>

namespace kg::rule {
namespace {

TEST(RoundingError, ExcludesRmsErrorAboveOneQuarter) {
  EXPECT_TRUE(is_possible_rounding_error({.rms_error = 0.25}));
  EXPECT_FALSE(is_possible_rounding_error({.rms_error = 0.26}));
}

TEST(RoundingError, ExcludesGrossErrorInUnderTwoPercentOfElements) {
  EXPECT_FALSE(is_possible_rounding_error({.error_ratio = 65, .failed_count = 19, .element_count = 1000}));
  EXPECT_TRUE(is_possible_rounding_error({.error_ratio = 65, .failed_count = 20, .element_count = 1000}));
  EXPECT_TRUE(is_possible_rounding_error({.error_ratio = 64, .failed_count = 1, .element_count = 1000}));
}

TEST(Cancellation, RequiresLargeMeanAndErrorThatItExplains) {
  EXPECT_TRUE(is_cancellation_prone({.mean = -50, .standard_deviation = 1}, 1e-4, 0x1p-24));
  EXPECT_FALSE(is_cancellation_prone({.mean = -50, .standard_deviation = 1}, 1e-2, 0x1p-24));
  EXPECT_FALSE(is_cancellation_prone({.mean = 0, .standard_deviation = 1}, 1e-9, 0x1p-24));
}

TEST(RoundingNoise, RepeatsOnSameInputsAndNotOnNearbyOnes) {
  EXPECT_TRUE(is_rounding_noise({.on_same_inputs = 1, .on_nearby_inputs = 0.8}));
  EXPECT_FALSE(is_rounding_noise({.on_same_inputs = 1, .on_nearby_inputs = 0.99}));
  EXPECT_FALSE(is_rounding_noise({.on_same_inputs = 0, .on_nearby_inputs = 0}));
  EXPECT_FALSE(is_rounding_noise({.on_same_inputs = NAN, .on_nearby_inputs = NAN}));
}

TEST(PlausiblePrecisions, IncludeTf32AndFp8OnlyWithMatrixProducts) {
  EXPECT_THAT(list_plausible_precisions({.has_products = true}, 0.01),
              testing::ElementsAre(Precision::tf32, Precision::float16, Precision::bfloat16, Precision::fp8));
  EXPECT_THAT(list_plausible_precisions({}, 0.01), testing::ElementsAre(Precision::float16, Precision::bfloat16));
}

TEST(PlausiblePrecisions, MatchErrorMagnitude) {
  EXPECT_THAT(list_plausible_precisions({.has_products = true}, 0.001),
              testing::ElementsAre(Precision::tf32, Precision::float16, Precision::bfloat16));
  EXPECT_THAT(list_plausible_precisions({}, 0.125), testing::ElementsAre(Precision::bfloat16));
}

TEST(PlausiblePrecisions, ExcludeDeclaredPrecisionAndOther16BitDtype) {
  EXPECT_THAT(list_plausible_precisions({.declared = Precision::float16}, 0.01),
              testing::ElementsAre(Precision::bfloat16));
  EXPECT_THAT(list_plausible_precisions({.has_float16_input = true}, 0.01), testing::ElementsAre(Precision::float16));
  EXPECT_THAT(list_plausible_precisions({.has_bfloat16_input = true}, 0.01), testing::ElementsAre(Precision::bfloat16));
}

}  // namespace
}  // namespace kg::rule
