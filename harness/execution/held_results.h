#pragma once

#include "harness/execution/call_result.h"

namespace kg {

/// Whether the memory of two tensors overlaps.
[[nodiscard]] bool is_overlapping(const at::Tensor& left, const at::Tensor& right);

/// Keeps the tensors that one call returned, as a caller would, to detect a kernel that reuses their memory.
class HeldResults {
 public:
  /// Undefined elements of `outputs` are ignored.
  explicit HeldResults(Tensors outputs) : outputs_(std::move(outputs)) {}

  /// Call after each later call. Returns the index of a held output that has changed. The first call releases the
  /// outputs that `later_outputs` does not overlap.
  [[nodiscard]] std::optional<std::size_t> find_overwritten_output(const Tensors& later_outputs);

 private:
  Tensors outputs_, copies_;
};

}  // namespace kg
