#pragma once

#include <pybind11/pybind11.h>

namespace kg::python {

/// Defines the functions through which `kernelgate.precisions` makes and reports cells. Both are passed as JSON text.
void bind_matrix(pybind11::module_& module);

}  // namespace kg::python
