#pragma once

#include "harness/inputs/case_traits.h"

namespace kg {

/// The arguments of a strategy's transform.
struct Variation {
  const CaseTraits* traits = nullptr;  ///< Set if the strategy `varies_values`.
  std::size_t input_index = 0;         ///< For a strategy that varies one input.
  /// Narrows the variation to one row, channel or parameter. For a scaling, the base-2 logarithm of its factor.
  std::optional<std::int64_t> selector;
  std::int64_t trial_index = 0;
  std::uint64_t seed = 0;

  [[nodiscard]] const InputTraits& get_input_traits() const { return traits->inputs.at(input_index); }
};

/// Replaces tensors of `inputs`, and never writes to them. Returns false if the strategy does not apply.
using InputTransform = bool (*)(TrialInputs& inputs, const Variation& variation);

}  // namespace kg
