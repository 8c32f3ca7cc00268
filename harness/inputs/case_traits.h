#pragma once
// What the input strategies know about a case: the domain of each input, and how the reference uses it.

#include "harness/rule/value_domain.h"
#include "registry/frame.h"

namespace kg {

/// How the reference uses one argument.
struct InputUsage {
  bool is_read = true;
  bool is_indexed = false;                      ///< Index tensors select its slices, as from an embedding table.
  bool is_gathered = false;                     ///< Index tensors select its elements.
  std::optional<std::int64_t> logit_dimension;  ///< Set if a softmax normalizes it along this dimension.
  std::optional<std::int64_t> sentinel;         ///< An integer that the reference treats as "none".
};

struct ReferenceUsage {
  std::vector<InputUsage> inputs;
  bool is_elementwise = false;
  bool discards_elements = false;  ///< It slices, indexes or masks some tensor.
  bool selects_indices = false;    ///< It has an op such as topk, whose result is unspecified for ties.
  bool draws_random_numbers = false;
  /// The comparisons and piecewise ops that took one side for all elements, and the largest of their thresholds.
  std::int64_t untaken_branch_count = 0;
  double max_untaken_threshold = 0;
};

/// Runs the reference on behalf of a strategy.
class ReferenceProbe {
 public:
  virtual ~ReferenceProbe() = default;
  /// `traces_branches` enables the two fields about branches, which need a pass over each operand.
  [[nodiscard]] virtual ReferenceUsage trace_usage(const TrialInputs& inputs, bool traces_branches) = 0;
  /// Returns a mask of the elements of an argument whose values cannot affect the results. Undefined if there are none.
  [[nodiscard]] virtual at::Tensor find_unread_elements(const TrialInputs& inputs, std::size_t input_index,
                                                        const InputUsage& usage) = 0;
};

struct InputTraits : rule::ValueSummary {
  bool is_inferred = false;  ///< The domain comes from the values, not from the workload.
  bool has_stated_range = false;
  ValueRange range;  ///< For the domains `bounded` and `integers`.
  InputUsage usage;
  std::optional<std::int64_t> row_dimension;  ///< Empty if the whole tensor is one row.
  std::int64_t channel_dimension = 0;         ///< For logits and probabilities, the normalized dimension.
};

enum class StateGroup : std::uint8_t {
  unvaried,  ///< Integers, masks, tables and settings.
  initial,   ///< A kernel could omit it unnoticed: it is uniform, like a new weight of 0 or 1, or a tiny 16-bit bias.
  trained,   ///< Any other parameter of a layer in training mode.
  frozen,    ///< Any other parameter of a layer in eval mode.
};

struct CaseTraits {
  std::vector<InputTraits> inputs;
  ReferenceUsage usage;
  std::vector<ModuleTensor> module_state;
  std::vector<StateGroup> state_groups;  ///< One for each element of `module_state`.
  ReferenceProbe* probe = nullptr;
};

/// Whether `parameter` is a bias or a scale whose effect may be below the rounding error of the result.
[[nodiscard]] bool is_negligible_vector(const at::Tensor& parameter);

/// `probe` must outlive the result.
[[nodiscard]] CaseTraits compute_case_traits(const TrialInputs& inputs, std::vector<ModuleTensor> module_state,
                                             ReferenceProbe& probe);

}  // namespace kg
