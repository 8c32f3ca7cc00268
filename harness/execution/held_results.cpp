#include "harness/execution/held_results.h"

#include "harness/device/bit_checks.h"
#include "harness/inputs/tensor_layout.h"

#include <algorithm>

namespace kg {

bool is_overlapping(const at::Tensor& left, const at::Tensor& right) {
  if (!left.defined() || !right.defined() || left.numel() == 0 || right.numel() == 0) return false;
  const auto starts_before_end = [](const at::Tensor& first, const at::Tensor& second) {
    const auto* end =
        static_cast<const char*>(second.const_data_ptr()) + TensorLayout::from_tensor(second).get_extent_bytes();
    return std::less<const void*>()(first.const_data_ptr(), end);
  };
  return left.device() == right.device() && starts_before_end(left, right) && starts_before_end(right, left);
}

std::optional<std::size_t> HeldResults::find_overwritten_output(const Tensors& later_outputs) {
  if (copies_.empty()) {
    for (at::Tensor& output : outputs_) {
      const auto overlaps_output = [&](const at::Tensor& later) { return is_overlapping(output, later); };
      if (std::ranges::none_of(later_outputs, overlaps_output)) output.reset();
      copies_.push_back(output.defined() ? output.clone() : at::Tensor());
    }
    // Returning the same memory is harmless if its values never change.
    return std::nullopt;
  }
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i].defined() && !have_same_bits({outputs_[i]}, {copies_[i]})) return i;
  }
  return std::nullopt;
}

}  // namespace kg
