#pragma once
// The table of input strategies, from which the default gate, `--stress` and `replay` select their trials.

#include "harness/inputs/resized_cases.h"
#include "harness/inputs/value_patterns.h"
#include "harness/rule/acceptance_policy.h"

namespace kg {

enum class StrategyTier : std::uint8_t {
  declared,  ///< The inputs as the case declares them. The table has one such strategy.
  extended,  ///< Whatever the workload does not fix. The default gate runs these too.
  stress,    ///< Outside the declared workload. Only `--stress` runs these.
};

/// When the default gate runs a strategy of the extended tier.
enum class StrategyScope : std::uint8_t {
  whole_case,
  each_input,
  on_demand,  ///< Only if another check needs it.
};

/// The declaration with which a kernel is exempt from a strategy.
enum class Waiver : std::uint8_t { none, range, finite_inputs, frozen_weights, static_outputs, clobbered_gradient };

struct InputStrategy {
  std::string_view name;
  std::string_view description;  ///< Completes "with ...". `{}` stands for the varied input.
  std::string_view assumption;   ///< What a kernel that fails only here relies on. Completes "it assumes that ...".
  StrategyTier tier = StrategyTier::extended;
  StrategyScope scope = StrategyScope::whole_case;
  AcceptancePolicy policy = rule::varied_values_policy;
  Waiver waiver = Waiver::none;
  InputTransform transform_inputs = nullptr;
  const ValuePattern* pattern = nullptr;  ///< Replaces `transform_inputs`.
  /// In the extended tier. The gate adds trials under a strict policy until its verdict is certain.
  std::int64_t trial_count = 1;
  /// If set, the strategy runs on each of the cases that this returns, instead of the declared one.
  std::vector<ResizedCase> (*resize_case)(const Case& base, const MemoryFootprint& footprint) = nullptr;
  bool requires_strides = false;   ///< Applies only to kernels that declare support for strides.
  bool is_memory_limited = false;  ///< One call of each kernel, and no float64 run.

  /// Whether it derives its values from `CaseTraits`, and is judged against the first declared trial's scales.
  [[nodiscard]] bool varies_values() const { return tier == StrategyTier::extended || !policy.is_strict; }
};

/// Keeps the random values of the extended tier independent of those of the declared trials.
inline constexpr std::int64_t extended_seed_offset = 100;

/// The trials of one strategy on one case.
struct TrialPlan {
  const InputStrategy* strategy = nullptr;
  std::string name;  ///< The name of the strategy or of its resized case.
  Case workload;
  std::shared_ptr<const OpDef> modified_op;  ///< Owns `workload.op` if that differs from the registered op.
  std::optional<std::size_t> input_index;    ///< These two are as in `Variation`.
  std::optional<std::int64_t> selector;
  /// If set, the gate makes one call of each kernel, on the trial of this index.
  std::optional<std::int64_t> single_trial_index;
  std::string skip_reason;  ///< Empty if the trials can run on this device.

  /// Such as "2", "large:0", "zero-rows/1/27:0" or "stress:nan/1". `find_trial` is the inverse.
  [[nodiscard]] std::string format_trial_name(std::int64_t trial_index) const;
  /// The index from which `InputGenerator` derives the seeds of this trial.
  [[nodiscard]] std::int64_t get_seed_index(std::int64_t trial_index) const;
  /// Applies the strategy to generated `inputs`. Returns false if it does not apply to them. `traits` is required
  /// if it `varies_values`.
  [[nodiscard]] bool transform_inputs(TrialInputs& inputs, const CaseTraits* traits, std::int64_t trial_index) const;
};

[[nodiscard]] std::span<const InputStrategy> get_input_strategies();

/// Returns the plans of all strategies in `tier`, in the order of the table. The stress tier requires `footprint`.
[[nodiscard]] std::vector<TrialPlan> plan_trials(StrategyTier tier, const Case& workload,
                                                 const MemoryFootprint& footprint = {});

/// Returns the plan of the extended tier's strategy `name`, which must exist.
[[nodiscard]] TrialPlan plan_extended_trials(std::string_view name, const Case& workload,
                                             std::optional<std::size_t> input_index = std::nullopt,
                                             std::optional<std::int64_t> selector = std::nullopt);

/// Returns a plan for only the trial named `trial_name`. Calls `compute_footprint` only for a trial in the stress tier.
/// Throws UsageError if `workload` has no such trial.
[[nodiscard]] TrialPlan find_trial(std::string_view trial_name, const Case& workload,
                                   const std::function<MemoryFootprint()>& compute_footprint);

}  // namespace kg
