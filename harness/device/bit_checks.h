#pragma once

#include <kernelgate/types.h>

#include "harness/device/byte_checks.h"

#include <ATen/core/Tensor.h>

namespace kg {

/// A batch of bitwise comparisons, which on a GPU needs only one synchronization.
class BitChecks {
 public:
  /// Elements must have equal bits. Tensors of different shapes or dtypes differ.
  void add_equality_check(const at::Tensor& tensor, const at::Tensor& original);
  /// `size` bytes from `offset` in the tensor's storage must all be `byte`.
  void add_fill_check(const at::Tensor& tensor, std::size_t offset, std::size_t size, std::uint8_t byte);

  /// Returns whether each check passes, in the order in which they were added.
  [[nodiscard]] std::vector<bool> run_checks() const;

 private:
  struct Check {
    ByteCheck bytes;
    Device device;
    bool is_comparable;
  };
  std::vector<Check> checks_;
  std::vector<at::Tensor> kept_alive_;
};

[[nodiscard]] bool have_same_bits(const std::vector<at::Tensor>& left, const std::vector<at::Tensor>& right);

/// Materializes a lazy conjugation or negation, and views complex elements as pairs of real ones.
[[nodiscard]] at::Tensor resolve_to_real(const at::Tensor& tensor);

/// Reinterprets the elements as signed integers of the same width.
[[nodiscard]] at::Tensor view_as_bits(const at::Tensor& tensor);

/// Returns text such as "float32".
[[nodiscard]] std::string format_dtype(at::ScalarType dtype);

/// Returns text such as "float32[4, 8]".
[[nodiscard]] std::string format_tensor_type(at::ScalarType dtype, at::IntArrayRef shape);

}  // namespace kg
