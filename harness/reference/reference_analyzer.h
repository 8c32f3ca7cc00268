#pragma once

#include "harness/inputs/case_traits.h"
#include "harness/reference/reference_evaluator.h"

namespace kg {

/// Answers questions about a reference by running it. An answer is conservative if the reference cannot be intercepted.
class ReferenceAnalyzer final : public ReferenceProbe {
 public:
  explicit ReferenceAnalyzer(ReferenceEvaluator& evaluator) : evaluator_(&evaluator) {}

  [[nodiscard]] ReferenceUsage trace_usage(const TrialInputs& inputs, bool traces_branches) override;
  /// All calls must have the same `inputs`.
  [[nodiscard]] at::Tensor find_unread_elements(const TrialInputs& inputs, std::size_t input_index,
                                                const InputUsage& usage) override;

 private:
  /// For each argument, a mask of the elements whose gradient is zero. Undefined if there are none.
  [[nodiscard]] Tensors find_zero_gradients(const TrialInputs& inputs);
  /// Whether the results stay `expected` whatever values the elements in `mask` have.
  [[nodiscard]] bool is_unread(const TrialInputs& inputs, std::size_t input_index, const at::Tensor& mask,
                               const Tensors& expected);
  /// For a reference on raw pointers: whether it is invariant to an offset of an input, and not to its scale.
  [[nodiscard]] bool has_logit_invariance(const TrialInputs& inputs, std::size_t input_index, const Tensors& expected);

  ReferenceEvaluator* evaluator_;
  std::optional<Tensors> zero_gradients_;
};

}  // namespace kg
