#pragma once

#include "python/extension/interpreter.h"

namespace kg::python {

/// Adds the classes `WorkerPool` and `CallOutcome`, which _core.pyi documents, to `module`.
void bind_worker_pool(py::module_& module);

}  // namespace kg::python
