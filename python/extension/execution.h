#pragma once
// Runs the pipeline in the caller's process, and renders its results. Jobs and results are passed as JSON text.

#include "harness/protocol/job.h"
#include "python/extension/interpreter.h"

namespace kg::python {

/// Runs each op of `suite` once, with the default values of its axes and the other settings of `job_json`. Returns the
/// text of `serialize_results`. Throws DeviceError if a kernel leaves the device unusable.
[[nodiscard]] std::string run_in_process(py::handle suite, const std::string& device_name, const std::string& job_json);

/// Returns `settings` with the given op and case index.
[[nodiscard]] Job make_case_job(Job settings, std::string op, std::size_t case_index);

/// Returns the JSON text of {"environment", "rows"}.
[[nodiscard]] std::string serialize_results(const Json& environment, const std::vector<Row>& rows);

[[nodiscard]] std::string render_results(const std::string& results, const std::string& format);
void write_results(const std::string& output_directory, const std::string& results);

}  // namespace kg::python
