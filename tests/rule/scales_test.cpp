#include "tests/rule/rule_fixtures.h"

#include <gmock/gmock.h>

namespace kg::rule {
namespace {

using testing::FieldsAre;

ReferenceSummary summarize_constant_row(double value, double error = 0) {
  return summarize_row(std::vector(32, value + error), std::vector(32, value));
}

bool has_fills(const std::vector<double>& values) { return are_large_values_fills(summarize_row(values, values)); }

TEST(Format, MatchesLimitsOfEachDtype) {
  using Single = std::numeric_limits<float>;
  using Double = std::numeric_limits<double>;
  EXPECT_THAT(make_format(float64),
              FieldsAre(Double::epsilon() / 2, Double::denorm_min(), 0x1p-40, Double::max(), 5e8));
  EXPECT_THAT(make_format(float32),
              FieldsAre(Single::epsilon() / 2, Single::denorm_min(), 0x1p-16, Single::max(), 5e8));
  EXPECT_THAT(make_format(float16), FieldsAre(0x1p-11, decode_value(Half{1}), 0x1p-16, 65504, 32752));
  EXPECT_THAT(make_format(bfloat16),
              FieldsAre(0x1p-8, decode_value(BFloat16{1}), 0x1p-16, decode_value(BFloat16{0x7F7F}), 5e8));
}

TEST(Pooling, AppliesOnlyToSmallOutputsWithShortRows) {
  EXPECT_TRUE(is_pooled_across_trials(31, 65536));
  EXPECT_FALSE(is_pooled_across_trials(32, 32));
  EXPECT_FALSE(is_pooled_across_trials(1, 65537));
}

TEST(MaskFills, ConstantValuesNeedSmallerGapThanVaryingOnes) {
  EXPECT_TRUE(has_fills({1, 2}));
  EXPECT_TRUE(has_fills({5e7, -1e9, -1e9}));
  EXPECT_FALSE(has_fills({1e8, -1e9, -1e9}));
  EXPECT_TRUE(has_fills({9e5, -1e9, -2e9}));
  EXPECT_FALSE(has_fills({1e6, -1e9, -2e9}));
}

TEST(MaskFills, OutputWithOnlyLargeValuesHasNoFills) { EXPECT_FALSE(has_fills({1e9, 1e9})); }

TEST(ReferenceSummary, ExcludesNonFiniteValuesAndFills) {
  const std::vector<double> values{3, -4, NAN, INFINITY, -1e9};
  const ReferenceSummary summary = summarize_row(values, values);
  EXPECT_EQ(summary.count, 2);
  EXPECT_EQ(summary.squares, 25);
  EXPECT_EQ(summary.max_fill, 1e9);
}

TEST(OutputScales, RowScaleIsAtLeastRmsOfWholeOutput) {
  const std::array rows{summarize_constant_row(1), summarize_constant_row(7)};
  const OutputScales scales = compute_output_scales(rows, float32_format, true);
  EXPECT_DOUBLE_EQ(scales.rows[0].scale, 5);
  EXPECT_DOUBLE_EQ(scales.rows[1].scale, 7);
}

TEST(OutputScales, ZeroOutputHasPositiveScale) {
  const std::array rows{summarize_constant_row(0)};
  EXPECT_EQ(compute_output_scales(rows, float32_format, true).rows[0].scale, float32_format.min_subnormal);
}

TEST(OutputScales, TypicalBoundIsCappedOnlyInSmallRowsThatReferenceComputesAccurately) {
  const std::array rows{summarize_constant_row(1), summarize_constant_row(1e-8), summarize_constant_row(1e-8, 1e-9),
                        summarize_constant_row(1e-40)};
  const OutputScales scales = compute_output_scales(rows, float32_format, true);
  EXPECT_EQ(scales.rows[0].max_typical_base, INFINITY);
  EXPECT_DOUBLE_EQ(scales.rows[1].max_typical_base, 0.5e-8);
  EXPECT_EQ(scales.rows[2].max_typical_base, INFINITY);
  EXPECT_EQ(scales.rows[3].max_typical_base, INFINITY);
}

TEST(OutputScales, ConditioningIsMaximumAndNinetiethPercentileOverRows) {
  std::vector<ReferenceSummary> rows;
  rows.reserve(20);
  for (int row = 0; row < 20; ++row) rows.push_back(summarize_constant_row(1, 1e-3 * (1 + row * 7 % 20)));
  const Conditioning conditioning = compute_output_scales(rows, float32_format, true).conditioning;
  EXPECT_NEAR(conditioning.maximum, 0.020, 1e-6);
  EXPECT_NEAR(conditioning.typical, 0.018, 1e-6);
}

TEST(OutputScales, ReferenceErrorIsOneRoundoffWithoutFloat64Run) {
  const std::array rows{summarize_constant_row(2)};
  const double u = float32_format.roundoff;
  const OutputScales scales = compute_output_scales(rows, float32_format, false);
  EXPECT_DOUBLE_EQ(scales.rows[0].max_error, u * (2 + 2));
  EXPECT_DOUBLE_EQ(scales.error_squares, 32 * (2 * u) * (2 * u));
  EXPECT_EQ(scales.conditioning.maximum, u);
}

TEST(OutputScales, EmptyOutputHasZeroConditioning) {
  EXPECT_THAT(compute_output_scales({}, float32_format, true).conditioning, FieldsAre(0, 0));
}

}  // namespace
}  // namespace kg::rule
