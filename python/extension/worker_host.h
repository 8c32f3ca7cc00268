#pragma once
// The entry points of Python-hosted workers. `config_json` is a WorkerConfig.

#include "python/extension/interpreter.h"

#include <string>

namespace kg::python {

/// Runs the host of a worker, and returns its exit code. `call_function` takes a function's name and its argument as
/// JSON text, and returns the result as JSON text.
int run_python_host(const std::string& config_json, const py::function& load_suites,
                    const py::function& describe_environment, const py::function& call_function);

/// Like `run_python_host`, for the host of a sandbox. `settings_json` is a SandboxSettings.
int run_sandbox_host(const std::string& config_json, const std::string& settings_json, const py::function& load_suites,
                     const py::function& describe_environment, const py::function& warm_up,
                     const py::function& call_function);

/// Sends a ProgressEvent. Does nothing unless this process is a worker that is serving a CallRequest.
void report_stage(const std::string& stage);

}  // namespace kg::python
