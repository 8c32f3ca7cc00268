#include "tests/rule/rule_fixtures.h"

#include <gtest/gtest.h>

namespace kg::rule {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr int property_run_count = 200;

// The numbers in the section "An example" of docs/gate.md.
TEST(ElementRule, MatchesExampleInManual) {
  TestOutput output{.truth = {std::vector(64, std::sqrt((64.0 * 64 * 64 - 100 * 100) / 63))}};
  output.truth[0][0] = 100;
  output.reference = output.truth;
  output.reference[0][0] += 0.0001;

  const RowScale row = output.compute_scales().rows[0];
  EXPECT_NEAR(row.scale, 64, 1e-9);
  EXPECT_NEAR(4 * float32_format.roundoff * 100, 0.000024, 0.0000005);
  EXPECT_NEAR(4 * row.max_error, 0.0004, 1e-9);
  EXPECT_NEAR(float32_format.relative_margin * (100 + row.scale), 0.002502, 0.0000005);
  EXPECT_NEAR(output.compute_element_bound(0, 0), 0.002926, 0.0000005);

  Matrix candidate = output.truth;
  candidate[0][0] = 100.0002;
  EXPECT_NEAR(output.score_candidate(candidate).max_ratio, 0.07, 0.005);
  EXPECT_TRUE(output.score_candidate(candidate).is_passing());
  candidate[0][0] = 99.5;
  EXPECT_NEAR(output.score_candidate(candidate).max_ratio, 171, 0.5);
  EXPECT_FALSE(output.score_candidate(candidate).is_passing());
  EXPECT_LT(std::abs(candidate[0][0] - output.reference[0][0]), 0.01 * output.reference[0][0]);
}

TEST(ElementRule, AcceptsReferenceAndTruthAndRejectsZerosAndScaledOutput) {
  std::mt19937_64 random(1);
  for (int run = 0; run < property_run_count; ++run) {
    const TestOutput output = make_random_output(random);
    EXPECT_TRUE(output.score_candidate(output.reference).is_passing()) << run;
    EXPECT_EQ(output.score_candidate(output.truth).get_error_ratio(), 0) << run;
    EXPECT_FALSE(output.score_candidate(scale_matrix(output.reference, 0)).is_passing()) << run;
    EXPECT_FALSE(output.score_candidate(scale_matrix(output.reference, 1.5)).is_passing()) << run;
  }
}

TEST(ElementRule, RatioOfAnyElementIsItsErrorOverItsBound) {
  std::mt19937_64 random(2);
  for (int run = 0; run < property_run_count; ++run) {
    const TestOutput output = make_random_output(random);
    const std::size_t row = random() % output.truth.size();
    const std::size_t column = random() % output.truth[row].size();
    const double ratio = std::uniform_real_distribution(-3.0, 3.0)(random);
    Matrix candidate = output.truth;
    candidate[row][column] += ratio * output.compute_element_bound(row, column);
    EXPECT_NEAR(output.score_candidate(candidate).max_ratio, std::abs(ratio), 1e-6) << run;
  }
}

TEST(ElementRule, ErrorRatioDoesNotDependOnOutputMagnitude) {
  std::mt19937_64 random(3);
  for (int run = 0; run < property_run_count; ++run) {
    const TestOutput output = make_random_output(random);
    const TestOutput scaled{scale_matrix(output.reference, 0x1p-20), scale_matrix(output.truth, 0x1p-20)};
    const double expected = output.score_candidate(scale_matrix(output.reference, 1.001)).get_error_ratio();
    EXPECT_NEAR(scaled.score_candidate(scale_matrix(scaled.reference, 1.001)).get_error_ratio(), expected,
                1e-9 * expected);
  }
}

TEST(ElementRule, ErrorAtRequiredConditioningEqualsBound) {
  const RowScale row{.scale = 3, .max_error = 1e-6, .max_typical_base = infinity};
  Bound<double> bound(float32_format);
  bound.set_row(compute_row_bound<double>(float32_format, row, {}));
  EXPECT_EQ(bound.compute_required_conditioning(bound.local_base), 0);
  const double required = bound.compute_required_conditioning(0.25);
  EXPECT_NEAR(compute_row_bound<double>(float32_format, row, {.maximum = required}).base, 0.25, 1e-12);
}

TEST(ElementRule, FlagsDistinguishTypicalBoundFromMaximumBound) {
  Bound<double> bound(float32_format);
  bound.set_row({.base = 2, .typical_base = 1, .local_base = 1, .inverse_scale = 1});
  const auto compute_flags = [&](double candidate) {
    return RowErrors<double>().add_element(candidate, 0, bound, [] { return 0.0; });
  };
  EXPECT_EQ(compute_flags(1), 0);
  EXPECT_EQ(compute_flags(-1.5), suspect_flag);
  EXPECT_EQ(compute_flags(2.5), suspect_flag | failed_flag);
  EXPECT_EQ(compute_flags(not_a_number), suspect_flag | failed_flag);
}

ElementClass classify_float16(double candidate, double reference, double truth) {
  return classify_special_element(candidate, reference, truth, Bound<double>(make_format(float16)));
}

TEST(SpecialElement, NonFiniteValueMustMatchReferenceOrTruth) {
  EXPECT_EQ(classify_float16(not_a_number, 1, not_a_number), ElementClass::excluded);
  EXPECT_EQ(classify_float16(not_a_number, not_a_number, 1), ElementClass::excluded);
  EXPECT_EQ(classify_float16(not_a_number, 1, 1), ElementClass::mismatched);
  EXPECT_EQ(classify_float16(-infinity, infinity, infinity), ElementClass::mismatched);
  EXPECT_EQ(classify_float16(1, infinity, infinity), ElementClass::mismatched);
}

TEST(SpecialElement, InfinityPassesOnlyWithinRoundingOfMaximumValue) {
  EXPECT_EQ(classify_float16(infinity, 65504, 65500), ElementClass::excluded);
  EXPECT_EQ(classify_float16(-infinity, 65504, 65500), ElementClass::mismatched);
  EXPECT_EQ(classify_float16(infinity, 65000, 65000), ElementClass::mismatched);
}

TEST(SpecialElement, MaskFillIsExcludedOnlyIfCandidateHasSameFill) {
  EXPECT_EQ(classify_float16(-49984, -49984, -50000), ElementClass::excluded);
  EXPECT_EQ(classify_float16(-40000, -49984, -50000), ElementClass::compared);
  EXPECT_EQ(classify_float16(0, -49984, -50000), ElementClass::compared);
}

TEST(SelectTruth, FallsBackToReferenceOnlyIfTruthAloneIsNotFinite) {
  EXPECT_EQ(select_truth(1, 2), 2);
  EXPECT_EQ(select_truth(1, not_a_number), 1);
  EXPECT_EQ(select_truth(infinity, 2), 2);
  EXPECT_EQ(select_truth(not_a_number, infinity), infinity);
}

TEST(DecodeValue, MatchesIeeeDefinitionForEveryFloat16) {
  for (int bits = 0; bits <= 0xFFFF; ++bits) {
    const int exponent = (bits >> 10) & 31;
    const int mantissa = bits & 1023;
    double expected = exponent == 0 ? std::ldexp(mantissa, -24) : std::ldexp(1024 + mantissa, exponent - 25);
    if (exponent == 31) expected = mantissa == 0 ? infinity : not_a_number;
    const double decoded = decode_value(Half{static_cast<std::uint16_t>(bits)});
    ASSERT_TRUE(is_equal_or_both_nan(decoded, bits >= 0x8000 ? -expected : expected)) << bits;
  }
}

}  // namespace
}  // namespace kg::rule
