#pragma once

#include "python/extension/interpreter.h"
#include "registry/registry.h"

namespace kg::python {

/// Converts a `kernelgate._api.adapted_suite.AdaptedSuite`. Requires the GIL; using the result does not.
[[nodiscard]] Suite convert_suite(py::handle suite);

/// These throw UsageError on an unknown name.
[[nodiscard]] DType require_dtype(const std::string& name);
[[nodiscard]] Precision require_precision(const std::string& name);
[[nodiscard]] Distribution require_distribution(const std::string& name);

}  // namespace kg::python
