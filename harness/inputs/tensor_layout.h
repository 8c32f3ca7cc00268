#pragma once

#include "registry/frame.h"

namespace kg {

/// The shape, strides, dtype and alignment of a tensor.
struct TensorLayout {
  std::vector<std::int64_t> shape, strides;
  at::ScalarType dtype = at::kFloat;
  std::size_t misalignment = 0;  ///< Offset in bytes of the first element from a 256-byte boundary.

  [[nodiscard]] static TensorLayout from_tensor(const at::Tensor& tensor);
  /// A layout without gaps. `order` lists the dimensions from outermost to innermost; empty means row-major.
  [[nodiscard]] static TensorLayout make_dense(std::vector<std::int64_t> shape, at::ScalarType dtype,
                                               const std::vector<int>& order = {});
  [[nodiscard]] static TensorLayout from_definition(const Case& workload, const TensorDef& tensor);
  /// The distance from the start of the first element to the end of the last.
  [[nodiscard]] std::size_t get_extent_bytes() const;
  bool operator==(const TensorLayout&) const = default;
};

[[nodiscard]] std::vector<TensorLayout> get_argument_layouts(const TrialInputs& inputs);

/// Returns a tensor at `byte_offset` in `memory`, which it keeps alive. It has its own storage and version counter.
[[nodiscard]] at::Tensor make_tensor_view(const at::Tensor& memory, std::size_t byte_offset,
                                          const TensorLayout& layout);

/// Returns the memory from the first element of `tensor` to the end of its last, as uint8.
[[nodiscard]] at::Tensor view_as_bytes(const at::Tensor& tensor);

/// Returns a copy with the same strides and alignment.
[[nodiscard]] at::Tensor clone_with_layout(const at::Tensor& tensor);

}  // namespace kg
