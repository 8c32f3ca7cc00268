#include "harness/rule/acceptance_policy.h"
#include "harness/rule/near_tie_budget.h"
#include "harness/rule/problem_validity.h"
#include "harness/rule/quantized_codes.h"
#include "tests/rule/rule_fixtures.h"

#include <gtest/gtest.h>

namespace kg::rule {
namespace {

TEST(Score, PassesOnlyIfAllThreeConditionsHold) {
  EXPECT_TRUE((Score{.max_ratio = 1, .rms_ratio = 1}).is_passing());
  EXPECT_FALSE((Score{.max_ratio = 1.01}).is_passing());
  EXPECT_FALSE((Score{.rms_ratio = 1.01}).is_passing());
  EXPECT_FALSE((Score{.has_recurring_error = true}).is_passing());
}

TEST(Score, RmsBoundIsTwiceReferenceErrorPlusRoundoffAndMargin) {
  const ErrorTotals totals{.errors = {.squares = 100 * 0.25}, .element_count = 100, .reference_error_squares = 1};
  const Score score = score_single_trial(totals, {.roundoff = 0.02, .relative_margin = 0.03});
  EXPECT_DOUBLE_EQ(score.rms_error, 0.5);
  EXPECT_DOUBLE_EQ(score.rms_reference_error, 0.1);
  EXPECT_DOUBLE_EQ(score.rms_ratio, 2);
}

TEST(Score, OutputWithoutOrdinaryElementsPassesUnlessMismatched) {
  EXPECT_TRUE(score_single_trial({}, float32_format).is_passing());
  const ErrorTotals mismatched{.errors = {.max_ratio = 2, .has_mismatch = true}, .max_conditioning = 1};
  EXPECT_EQ(score_all_trials(mismatched, float32_format, false).max_ratio, INFINITY);
}

TEST(Score, ConditioningOfAnotherTrialCoversAnError) {
  ErrorTotals totals{.errors = {.max_ratio = 3, .required_conditioning = 0.01}, .max_conditioning = 0.001};
  EXPECT_EQ(score_all_trials(totals, float32_format, false).max_ratio, 3);
  totals += {.max_conditioning = 0.02};
  EXPECT_DOUBLE_EQ(score_all_trials(totals, float32_format, false).max_ratio, 0.5);
  EXPECT_FALSE(score_all_trials(totals, float32_format, true).is_passing());
}

TEST(Score, DoesNotDependOnOrderOfTrials) {
  std::mt19937_64 random(4);
  for (int run = 0; run < 50; ++run) {
    std::vector<ErrorTotals> trials;
    for (int trial = 0; trial < 3; ++trial) {
      const TestOutput output = make_random_output(random);
      trials.push_back(output.compare_candidate(scale_matrix(output.reference, 1.0001)));
    }
    ErrorTotals forward;
    ErrorTotals backward;
    for (std::size_t i = 0; i < trials.size(); ++i) {
      forward += trials[i];
      backward += trials[trials.size() - 1 - i];
    }
    const double expected = score_all_trials(forward, float32_format, false).get_error_ratio();
    EXPECT_NEAR(score_all_trials(backward, float32_format, false).get_error_ratio(), expected, 1e-12 * expected);
  }
}

TEST(ConclusiveFailure, RequiresMismatchOrGrossErrorInUnpooledTrial) {
  EXPECT_TRUE(is_conclusive_failure({.max_ratio = 64}, false, false));
  EXPECT_FALSE(is_conclusive_failure({.max_ratio = 63}, false, false));
  EXPECT_FALSE(is_conclusive_failure({.max_ratio = 1000}, false, true));
  EXPECT_TRUE(is_conclusive_failure({}, true, true));
}

TEST(InconclusiveFailure, CoversRatiosBelow64WithFewerThan32Rows) {
  EXPECT_TRUE(is_inconclusive_failure({.max_ratio = 63, .row_count = 31}));
  EXPECT_FALSE(is_inconclusive_failure({.max_ratio = 64, .row_count = 31}));
  EXPECT_FALSE(is_inconclusive_failure({.max_ratio = 63, .row_count = 32}));
  EXPECT_FALSE(is_inconclusive_failure({.max_ratio = 1, .row_count = 1}));
}

TEST(InconclusiveFailure, CoversRatiosBelow2AtAnyRowCountUnlessErrorRecurs) {
  EXPECT_TRUE(is_inconclusive_failure({.rms_ratio = 1.9, .row_count = 4096}));
  EXPECT_FALSE(is_inconclusive_failure({.rms_ratio = 2, .row_count = 4096}));
  EXPECT_FALSE(is_inconclusive_failure({.rms_ratio = 1.9, .has_recurring_error = true, .row_count = 4096}));
}

TEST(GrossError, IsExcusedOnlyInMinorityOfUnstableRows) {
  EXPECT_FALSE(has_gross_error({}));
  EXPECT_TRUE(has_gross_error({.failing_row_count = 1}));
  EXPECT_TRUE(has_gross_error({.failing_row_count = 6, .unstable_row_count = 11}));
  EXPECT_FALSE(has_gross_error({.failing_row_count = 6, .unstable_row_count = 12}));
  EXPECT_TRUE(has_gross_error({.failing_row_count = 1, .unstable_row_count = 12, .has_non_finite_failure = true}));
}

TEST(GrossError, GetsMoreRunsIfNearTiesCouldExplainIt) {
  EXPECT_TRUE(needs_perturbed_run({.failing_row_count = 8, .run_count = 31}));
  EXPECT_FALSE(needs_perturbed_run({.failing_row_count = 8, .run_count = 32}));
  EXPECT_TRUE(needs_perturbed_run({.failing_row_count = 9, .run_count = 7}));
  EXPECT_FALSE(needs_perturbed_run({.failing_row_count = 9, .run_count = 8}));
  EXPECT_FALSE(needs_perturbed_run({}));
}

TEST(InPlaceUpdate, ScalesMarginByUpdateDownToFourRoundings) {
  EXPECT_EQ(compute_update_margin(float32_format, 2, 1), 0x1p-16);
  EXPECT_EQ(compute_update_margin(float32_format, 0.25, 1), 0x1p-18);
  EXPECT_EQ(compute_update_margin(float32_format, 0, 1), 4 * float32_format.roundoff);
  EXPECT_EQ(compute_update_margin(float32_format, NAN, 1), 0x1p-16);
}

TEST(InPlaceUpdate, IsSkippedIfNearlyAllUpdatedElementsAreUnchanged) {
  EXPECT_TRUE(is_update_skipped(64, 64));
  EXPECT_FALSE(is_update_skipped(63, 63));
  EXPECT_FALSE(is_update_skipped(1000, 500));
}

TEST(RecurringErrors, OnFixedInputsMustBeRareAndLessThanRow) {
  EXPECT_EQ(get_max_recurring_count(2047, 64), 0);
  EXPECT_EQ(get_max_recurring_count(8192, 64), 4);
  EXPECT_EQ(get_max_recurring_count(1 << 20, 64), 32);
}

TEST(WiderBounds, AreTriedOnlyForSmallFiniteErrors) {
  EXPECT_TRUE(may_pass_wider_bounds({.max_ratio = 1000, .rms_error = 0.01}));
  EXPECT_FALSE(may_pass_wider_bounds({.max_ratio = 1000, .rms_error = 0.5}));
  EXPECT_FALSE(may_pass_wider_bounds({.max_ratio = INFINITY}));
  EXPECT_FALSE(may_pass_wider_bounds({.max_ratio = 0.5}));
}

TEST(NearTieSearch, NeedsSuspectAndNoMismatch) {
  EXPECT_TRUE(needs_near_tie_search({.errors = {.has_suspect = true}}));
  EXPECT_FALSE(needs_near_tie_search({}));
  EXPECT_FALSE(needs_near_tie_search({.errors = {.has_suspect = true, .has_mismatch = true}}));
}

/// The number of runs that `budget` allows if each reproduces `reproduced_per_run` elements.
int count_runs(NearTieBudget budget, std::int64_t reproduced_per_run) {
  int run_count = 0;
  for (; budget.needs_run(); ++run_count) budget.record_run(budget.get_failing_count() - reproduced_per_run);
  return run_count;
}

TEST(NearTieBudget, AllowsNoRunIfTooManyElementsFail) {
  EXPECT_TRUE(NearTieBudget({.element_count = 1000, .is_float = true}, 250).needs_run());
  EXPECT_FALSE(NearTieBudget({.element_count = 1000, .is_float = true}, 251).needs_run());
  EXPECT_TRUE(NearTieBudget({.element_count = 1000}, 50).needs_run());
  EXPECT_FALSE(NearTieBudget({.element_count = 1000}, 51).needs_run());
  EXPECT_TRUE(NearTieBudget({.element_count = 8}, 8).needs_run());
  EXPECT_FALSE(NearTieBudget::is_searchable({.element_count = (1 << 28) + 1}));
}

TEST(NearTieBudget, AllowsMoreIdleRunsForAtMostThreeRowsOfElements) {
  const NearTieBudget::Output output{.element_count = 100000, .row_length = 10};
  EXPECT_EQ(count_runs({output, 31}, 0), 12);
  EXPECT_EQ(count_runs({output, 30}, 0), 64);
}

TEST(NearTieBudget, StopsWhenNoElementRemainsOrAfter256Runs) {
  const NearTieBudget::Output output{.element_count = 100000};
  EXPECT_EQ(count_runs({output, 100}, 1), 100);
  EXPECT_EQ(count_runs({output, 1000}, 1), 256);
}

TEST(QuantizedCodes, AllowHalfAPercentPlusTwiceReferenceMismatches) {
  EXPECT_EQ(compute_max_off_by_one_count(1, 0), 1);
  EXPECT_EQ(compute_max_off_by_one_count(4096, 0), 21);
  EXPECT_EQ(compute_max_off_by_one_count(4096, 10), 41);
}

TEST(QuantizedCodes, ExcludeMasksAndSigns) {
  EXPECT_FALSE(is_code_range(0, 1));
  EXPECT_FALSE(is_code_range(-1, 1));
  EXPECT_TRUE(is_code_range(0, 3));
}

TEST(ProblemValidity, OutputWithinEightSubnormalsIsZero) {
  const Format format = make_format(float16);
  EXPECT_FALSE(has_nonzero_output({.max_magnitude = 8 * 0x1p-24}, format));
  EXPECT_TRUE(has_nonzero_output({.max_magnitude = 9 * 0x1p-24}, format));
}

TEST(ProblemValidity, ReferenceIsRandomIfSecondRunDiffersByOverTenPercent) {
  EXPECT_TRUE(is_random_reference({.rms_error = 0.11}, 2));
  EXPECT_FALSE(is_random_reference({.rms_error = 0.1}, 2));
  EXPECT_FALSE(is_random_reference({.rms_error = 5}, 1));
}

TEST(ProblemValidity, MutantsAndRegeneratedInputsMustFailByMargin) {
  EXPECT_FALSE(is_mutant_rejected({.max_ratio = 4}));
  EXPECT_TRUE(is_mutant_rejected({.rms_ratio = 4.1}));
  EXPECT_FALSE(is_sensitive_to_input({.max_ratio = 8}));
  EXPECT_TRUE(is_sensitive_to_input({.max_ratio = 8.1}));
}

TEST(ProblemValidity, OutputWithFewerThan32ElementsIsReduced) {
  EXPECT_TRUE(is_reduced_output(31));
  EXPECT_FALSE(is_reduced_output(32));
}

}  // namespace
}  // namespace kg::rule
