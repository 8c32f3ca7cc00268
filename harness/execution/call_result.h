#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

namespace kg {

using Tensors = std::vector<at::Tensor>;

/// What one call of a kernel produced.
struct CallResult {
  Tensors tensors;                     ///< The outputs, then the inputs that the op updates in place.
  std::optional<std::uint8_t> poison;  ///< The byte that filled the outputs before the call.
  /// How the outputs were nested, such as "[Tensor, Tensor]". Empty if the op's declaration fixes that.
  std::string output_structure;
  /// With `CallOptions::may_modify_inputs`: the names of the inputs that the call overwrote without declaring it.
  std::vector<std::string> modified_inputs;
  /// The index of an output that the kernel returned in a call with `CallOptions::holds_outputs`, and has now changed.
  std::optional<std::size_t> overwritten_output;
};

}  // namespace kg
