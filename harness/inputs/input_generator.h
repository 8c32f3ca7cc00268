#pragma once
// Generates inputs that depend only on the seed, the workload and the seed index of the trial.

#include "harness/inputs/tensor_layout.h"

namespace kg {

struct TensorRecipe {
  TensorLayout layout;
  Distribution distribution = Distribution::automatic;
  double first = 0, second = 1;  ///< The parameters of `distribution`.
};

[[nodiscard]] at::Tensor generate_random_tensor(const TensorRecipe& recipe, at::Device device, std::uint64_t seed);

/// Whether the declared trials differ in some argument.
[[nodiscard]] bool has_regenerated_argument(const TrialInputs& inputs);

/// Generates the inputs of each trial of one case.
class InputGenerator {
 public:
  explicit InputGenerator(const Case& workload) : workload_(&workload) {}

  /// Throws ProblemError if a factory fails.
  [[nodiscard]] TrialInputs generate_inputs(std::int64_t seed_index);

 private:
  [[nodiscard]] TrialInputs generate_declared_inputs(std::int64_t seed_index);
  [[nodiscard]] at::Tensor call_factory(const TensorDef& input, const TrialInputs& earlier_inputs,
                                        std::uint64_t seed) const;

  const Case* workload_;
  std::vector<InputTensor> constant_inputs_;
};

}  // namespace kg
