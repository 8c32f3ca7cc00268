#pragma once
// Decides from an output's score whether to reject a kernel or to run more trials.

#include "harness/rule/score.h"

namespace kg {

/// How the outputs of a trial are checked.
struct AcceptancePolicy {
  /// True: the rule applies, and the other fields are unused. False: only a gross error rejects a kernel.
  bool is_strict = true;
  /// An error is gross if it exceeds 4 u |T| + twice the row's largest E + `relative_margin` * (|T| + s).
  double relative_margin = 0;
  /// s is at least this fraction of the output's RMS on the declared inputs.
  double declared_scale_fraction = 1;
  /// If true, s is not raised to the RMS of the whole output, which a few modified rows would dominate.
  bool has_independent_rows = false;
};

namespace rule {

inline constexpr AcceptancePolicy strict_policy{};
inline constexpr AcceptancePolicy varied_values_policy{.is_strict = false, .relative_margin = 0x1p-3};
inline constexpr AcceptancePolicy varied_rows_policy{
    .is_strict = false, .relative_margin = 0x1p-3, .has_independent_rows = true};
/// An error below f times the declared scale is cancellation, and is accepted.
inline constexpr AcceptancePolicy small_input_policy{
    .is_strict = false, .relative_margin = 0x1p-5, .declared_scale_fraction = 0x1p-11};
inline constexpr AcceptancePolicy repeated_rows_policy{.is_strict = false, .relative_margin = 0x1p-7};

/// An error ratio below this may be sampling noise in an output with few rows.
inline constexpr double gross_error_ratio = 64;

/// Whether a single `trial` rejects the kernel whatever later trials show.
[[nodiscard]] bool is_conclusive_failure(const Score& trial, bool has_mismatch, bool is_pooled);

/// Whether `score` fails so narrowly, or on so few rows, that further trials must decide.
[[nodiscard]] bool is_inconclusive_failure(const Score& score);

/// How many elements may exceed the typical bound on fixed inputs. Far fewer than a row, which a bug would affect.
[[nodiscard]] std::int64_t get_max_recurring_count(std::int64_t element_count, std::int64_t row_length);

/// Whether `trial` fails by an error so small that another correct implementation could have it.
[[nodiscard]] bool may_pass_wider_bounds(const Score& trial);

/// Whether a kernel left unchanged too many of the elements that R and T both update. Stochastic rounding leaves at
/// most half of them.
[[nodiscard]] bool is_update_skipped(std::int64_t updated_count, std::int64_t skipped_count);

/// How many rows of one output have a gross error in a kernel, and in any perturbed run of the reference.
struct GrossErrorCounts {
  std::int64_t failing_row_count = 0, unstable_row_count = 0;
  bool has_non_finite_failure = false;
  int run_count = 0;  ///< The perturbed runs so far.
};

/// False if no row fails, or if the reference is so unstable that further runs would reproduce the failing rows.
[[nodiscard]] bool has_gross_error(const GrossErrorCounts& counts);
[[nodiscard]] bool needs_perturbed_run(const GrossErrorCounts& counts);

/// f for an input that is updated in place. Fast-math errors are relative to the update, not to the updated value.
[[nodiscard]] double compute_update_margin(const Format& format, double max_update, double result_rms);

}  // namespace rule
}  // namespace kg
