#pragma once
// Converts between Python and C++ tensors. Only tensors.cpp includes torch's Python headers, which compile slowly.

#include <ATen/core/Tensor.h>
#include <pybind11/pybind11.h>

namespace kg::python {

[[nodiscard]] pybind11::object wrap_tensor(const at::Tensor& tensor);

/// Returns `object` detached from its autograd graph. Throws WrongResult unless it is a plain dense tensor.
[[nodiscard]] at::Tensor unwrap_tensor(pybind11::handle object);

}  // namespace kg::python
