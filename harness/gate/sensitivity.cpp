#include "harness/gate/sensitivity.h"

#include "harness/device/bit_checks.h"
#include "harness/rule/problem_validity.h"

#include <algorithm>

namespace kg {
namespace {

/// `find_expected` returns the bounds of a result of `originals` by its index, or null for an exact one.
bool have_results_changed(const Tensors& originals, const Tensors& results, auto find_expected) {
  if (results.size() != originals.size()) return true;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const ExpectedOutput* expected = results[i].sizes() == originals[i].sizes() ? find_expected(i) : nullptr;
    const bool is_changed = expected == nullptr ? !have_same_bits({results[i]}, {originals[i]})
                                                : rule::is_sensitive_to_input(expected->score_candidate(results[i]));
    if (is_changed) return true;
  }
  return false;
}

/// Returns false if the argument has the same values in both, or another shape.
bool copy_argument(TrialInputs& inputs, const TrialInputs& source, std::size_t index) {
  if (inputs.arguments.size() != source.arguments.size()) return false;
  at::Tensor& values = inputs.arguments[index].values;
  const at::Tensor& other = source.arguments[index].values;
  if (inputs.arguments[index].is_constant || values.sizes() != other.sizes()) return false;
  // A factory may return the same values for every seed.
  if (!inputs.arguments[index].is_scalable && have_same_bits({values}, {other})) return false;
  values = other;
  return values.numel() > 0;
}

bool is_sensitive_under_plan(TrialRunner& runner, const TrialPlan& plan, std::size_t input_index,
                             const TrialInputs& other_inputs) {
  TrialInputs inputs = runner.generate_inputs(plan.get_seed_index(0));
  TrialInputs mixed = inputs;
  const CaseTraits* traits = &runner.get_traits();
  if (!copy_argument(mixed, other_inputs, input_index) || !plan.transform_inputs(inputs, traits, 0) ||
      !plan.transform_inputs(mixed, traits, 0)) {
    return false;
  }
  const Tensors originals = runner.get_evaluator()->try_run_reference(inputs);
  const Tensors results = runner.get_evaluator()->try_run_reference(mixed);
  // Unlike the rule's bound, this one ignores the op's conditioning, which no scaling improves.
  BoundOptions options;
  for (const Precision precision : runner.get_precisions()) {
    if (precision != Precision::full)
      options.relative_margin = std::max(options.relative_margin.value_or(0), 4 * get_roundoff(precision));
  }
  std::optional<ExpectedOutput> expected;
  return !originals.empty() && !results.empty() && have_results_changed(originals, results, [&](std::size_t i) {
    return is_rule_dtype(originals[i].scalar_type()) ? &expected.emplace(originals[i], at::Tensor(), options) : nullptr;
  });
}

}  // namespace

bool has_few_results(const Trial& trial) {
  std::int64_t element_count = 0;
  for (const at::Tensor& result : trial.get_reference_results()) element_count += result.numel();
  return rule::is_reduced_output(element_count);
}

std::vector<std::size_t> find_insensitive_inputs(TrialRunner& runner, const Trial& trial, Precision precision) {
  const TrialInputs other_inputs = runner.generate_new_inputs(extended_seed_offset);
  const Tensors& originals = trial.get_reference_results();
  std::vector<std::size_t> indices;
  for (std::size_t index = 0; index < trial.get_inputs().arguments.size(); ++index) {
    TrialInputs mixed = trial.get_inputs();
    if (!copy_argument(mixed, other_inputs, index)) continue;
    // Empty if this input is valid only together with the other inputs of its own trial.
    const Tensors results = runner.get_evaluator()->try_run_reference(mixed);
    if (have_results_changed(originals, results, [&](std::size_t i) { return trial.find_expected(i, precision); }))
      continue;
    const bool is_only_written = mixed.arguments[index].is_in_place && have_same_bits(results, originals);
    const TrialPlan unscaled = plan_trials(StrategyTier::declared, runner.get_workload()).front();
    if (is_only_written || (!has_few_results(trial) && is_sensitive_under_plan(runner, unscaled, index, other_inputs)))
      continue;
    indices.push_back(index);
  }
  return indices;
}

std::optional<TrialPlan> find_sensitive_plan(TrialRunner& runner, std::size_t input_index) {
  const TrialInputs other_inputs = runner.generate_new_inputs(0);
  const bool is_unbounded = runner.get_traits().inputs[input_index].domain == ValueDomain::unbounded;
  // Beyond 2^10, values could overflow or underflow in a correct float16 kernel.
  for (const std::int64_t exponent : {5, 10}) {
    TrialPlan plan =
        plan_extended_trials(is_unbounded ? "amplified" : "attenuated", runner.get_workload(), input_index, exponent);
    if (is_sensitive_under_plan(runner, plan, input_index, other_inputs)) return plan;
  }
  return std::nullopt;
}

bool is_sensitive_with_repeated_rows(TrialRunner& runner, std::size_t input_index) {
  const TrialPlan plan = plan_extended_trials("repeated", runner.get_workload());
  // One pair of rows may give similar results by chance.
  return std::ranges::any_of(std::array{0, 1, 2, 3}, [&](std::int64_t seed_index) {
    return is_sensitive_under_plan(runner, plan, input_index, runner.generate_new_inputs(seed_index));
  });
}

}  // namespace kg
