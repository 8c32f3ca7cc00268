#include "harness/inputs/input_strategy.h"

#include "support/error.h"

#include <algorithm>
#include <charconv>
#include <format>
#include <ranges>

namespace kg {
namespace {

constexpr std::string_view stress_trial_prefix = "stress:";

std::string format_trial_prefix(const TrialPlan& plan) {
  if (plan.strategy->tier == StrategyTier::declared) return {};
  if (plan.strategy->tier == StrategyTier::stress) return std::format("{}{}/", stress_trial_prefix, plan.name);
  if (plan.selector) return std::format("{}/{}/{}:", plan.name, plan.input_index.value_or(0), *plan.selector);
  return plan.input_index ? std::format("{}/{}:", plan.name, *plan.input_index) : plan.name + ":";
}

std::optional<std::int64_t> parse_trial_index(std::string_view text) {
  std::int64_t index = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), index);
  return error == std::errc() && end == text.end() && index >= 0 ? std::optional(index) : std::nullopt;
}

/// Reads the optional "/INPUT" and "/SELECTOR" that follow the name of a strategy in the extended tier.
void parse_variation(std::string_view trial_name, TrialPlan& plan) {
  int part_index = 0;
  for (const auto part : trial_name.substr(0, trial_name.find(':')) | std::views::split('/')) {
    const std::optional<std::int64_t> number = parse_trial_index(std::string_view(part));
    if (part_index == 1) plan.input_index = number;
    if (part_index++ == 2) plan.selector = number;
  }
}

}  // namespace

std::string TrialPlan::format_trial_name(std::int64_t trial_index) const {
  return format_trial_prefix(*this) + std::to_string(trial_index);
}

std::int64_t TrialPlan::get_seed_index(std::int64_t trial_index) const {
  return strategy->tier == StrategyTier::extended ? extended_seed_offset + trial_index : trial_index;
}

bool TrialPlan::transform_inputs(TrialInputs& inputs, const CaseTraits* traits, std::int64_t trial_index) const {
  // A factory may return another number of tensors for each seed.
  if (traits != nullptr && traits->inputs.size() != inputs.arguments.size()) return false;
  const bool needs_input = input_index || strategy->pattern != nullptr || strategy->scope == StrategyScope::each_input;
  if (needs_input && input_index.value_or(0) >= inputs.arguments.size()) return false;
  constexpr std::uint64_t seed_stride = 0x9e3779b1;
  const Variation variation{.traits = traits,
                            .input_index = input_index.value_or(0),
                            .selector = selector,
                            .trial_index = trial_index,
                            .seed = workload.seed + seed_stride * (trial_index + 1)};
  if (strategy->pattern != nullptr) return apply_patterns({&strategy->pattern, 1}, inputs, variation);
  return strategy->transform_inputs == nullptr || strategy->transform_inputs(inputs, variation);
}

std::vector<TrialPlan> plan_trials(StrategyTier tier, const Case& workload, const MemoryFootprint& footprint) {
  TrialPlan base{.workload = workload};
  if (tier == StrategyTier::stress) base.modified_op = convert_literal_sizes_to_axes(base.workload);
  std::vector<TrialPlan> plans;
  for (const InputStrategy& strategy : get_input_strategies()) {
    if (strategy.tier != tier) continue;
    TrialPlan plan = base;
    plan.strategy = &strategy;
    plan.name = strategy.name;
    if (strategy.is_memory_limited) plan.single_trial_index = 0;
    if (strategy.resize_case == nullptr) {
      plans.push_back(std::move(plan));
      continue;
    }
    for (ResizedCase& resized : strategy.resize_case(base.workload, footprint)) {
      TrialPlan& resized_plan = plans.emplace_back(plan);
      if (!resized.name.empty()) resized_plan.name = std::move(resized.name);
      resized_plan.workload = std::move(resized.workload);
      resized_plan.skip_reason = std::move(resized.skip_reason);
    }
  }
  return plans;
}

TrialPlan plan_extended_trials(std::string_view name, const Case& workload, std::optional<std::size_t> input_index,
                               std::optional<std::int64_t> selector) {
  return {.strategy = &*std::ranges::find(get_input_strategies(), name, &InputStrategy::name),
          .name = std::string(name),
          .workload = workload,
          .input_index = input_index,
          .selector = selector};
}

TrialPlan find_trial(std::string_view trial_name, const Case& workload,
                     const std::function<MemoryFootprint()>& compute_footprint) {
  const bool is_stress = trial_name.starts_with(stress_trial_prefix);
  const StrategyTier default_tier = trial_name.contains(':') ? StrategyTier::extended : StrategyTier::declared;
  std::vector<TrialPlan> plans = is_stress ? plan_trials(StrategyTier::stress, workload, compute_footprint())
                                           : plan_trials(default_tier, workload);
  for (TrialPlan& plan : plans) {
    if (plan.strategy->tier == StrategyTier::extended) parse_variation(trial_name, plan);
    const std::string prefix = format_trial_prefix(plan);
    if (!trial_name.starts_with(prefix)) continue;
    plan.single_trial_index = parse_trial_index(trial_name.substr(prefix.size()));
    if (plan.single_trial_index) return std::move(plan);
  }
  if (is_stress) throw UsageError(std::format("this case has no trial '{}'", trial_name));
  throw UsageError(std::format("unknown trial '{}'; expected one such as 0, large:0 or small:0", trial_name));
}

}  // namespace kg
