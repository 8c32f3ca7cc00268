#pragma once
// Finds the inputs that a kernel could ignore without failing the rule, and values with which it could not.

#include "harness/gate/trial_runner.h"

namespace kg {

/// Whether the op has so few output elements that it may be averaging over the rows of its inputs.
[[nodiscard]] bool has_few_results(const Trial& trial);

/// Returns the indices of the arguments of `trial` whose replacement by other values barely changes R.
[[nodiscard]] std::vector<std::size_t> find_insensitive_inputs(TrialRunner& runner, const Trial& trial,
                                                               Precision precision);

/// Returns the mildest scaling under which the argument `input_index` affects the results, if there is one.
[[nodiscard]] std::optional<TrialPlan> find_sensitive_plan(TrialRunner& runner, std::size_t input_index);

[[nodiscard]] bool is_sensitive_with_repeated_rows(TrialRunner& runner, std::size_t input_index);

}  // namespace kg
