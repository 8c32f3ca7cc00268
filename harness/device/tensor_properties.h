#pragma once

#include <ATen/core/Tensor.h>

namespace kg {

/// Whether the floating-point rule applies to `dtype`. Other outputs are compared exactly, or as quantized codes.
[[nodiscard]] bool is_rule_dtype(at::ScalarType dtype);

/// Whether `tensor` is a Python subclass that overrides `__torch_dispatch__`.
[[nodiscard]] bool has_python_dispatch(const at::Tensor& tensor);

/// Whether the dispatcher computes the values of `tensor` on access, so that its storage need not contain them.
[[nodiscard]] bool is_lazy_tensor(const at::Tensor& tensor);

}  // namespace kg
