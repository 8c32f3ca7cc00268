#include "python/extension/execution.h"

#include "harness/device/device.h"
#include "harness/profile/environment.h"
#include "harness/report/render.h"
#include "harness/timing/timer.h"
#include "harness/worker/pipeline.h"
#include "python/extension/suite_conversion.h"
#include "support/error.h"

#include <c10/util/ScopeExit.h>

#include <atomic>
#include <format>
#include <sstream>

namespace kg::python {
namespace {

class RowCollector : public Observer {
 public:
  void enter_stage(Stage /*stage*/, const std::vector<std::string>& /*kernels*/,
                   const std::string& /*trial*/) override {
    check_signals();
  }
  void report_row(Row row) override { rows.push_back(std::move(row)); }

  std::vector<Row> rows;
};

/// Cached, because querying the GPU driver takes longer than timing a small kernel.
const Json& get_cached_environment(const std::string& name, Device device) {
  static std::map<std::string, Json> cache;
  if (!cache.contains(name)) cache[name] = describe_environment(device);
  return cache[name];
}

Results parse_results(const std::string& text) {
  const Json json = Json::parse(text);
  return {json.at("environment"), json.at("rows").get<std::vector<Row>>()};
}

}  // namespace

Job make_case_job(Job settings, std::string op, std::size_t case_index) {
  settings.op = std::move(op);
  settings.case_index = static_cast<std::int64_t>(case_index);
  return settings;
}

std::string serialize_results(const Json& environment, const std::vector<Row>& rows) {
  return dump_json({{"environment", environment}, {"rows", rows}});
}

std::string run_in_process(py::handle suite, const std::string& device_name, const std::string& job_json) {
  // The pipeline needs exclusive use of the process's allocator, generators and profiler.
  static std::atomic_flag is_running;
  if (is_running.test_and_set()) throw UsageError("kernelgate is already running in this process: use isolate=True");
  const auto clear_flag = c10::make_scope_exit([] { is_running.clear(); });

  const std::vector<RegisteredOp> ops = link_suites({convert_suite(suite)});
  const Job settings = Json::parse(job_json).get<Job>();
  const py::gil_scoped_release released;
  const Device device = open_device(device_name);
  const Json& environment = get_cached_environment(device_name, device);
  const auto release = c10::make_scope_exit(release_profilers);
  RowCollector collector;
  for (std::size_t index = 0; index < ops.size(); ++index) {
    Job job = make_case_job(settings, ops[index].op.name, index);
    for (const AxisDef& axis : ops[index].op.axes) {
      if (axis.default_value) std::visit([&](const auto& value) { job.axes[axis.name] = value; }, *axis.default_value);
    }
    if (run_job(ops[index], job, device, collector) == JobStatus::device_unusable) {
      const Row& last = collector.rows.back();
      throw DeviceError(std::format("'{}' {}: {}", last.kernel, get_verdict_name(last.verdict), last.detail));
    }
  }
  return serialize_results(environment, collector.rows);
}

std::string render_results(const std::string& results, const std::string& format) {
  std::ostringstream text;
  render_report(text, parse_results(results), parse_report_format(format));
  return text.str();
}

void write_results(const std::string& output_directory, const std::string& results) {
  write_reports(output_directory, parse_results(results));
}

}  // namespace kg::python
