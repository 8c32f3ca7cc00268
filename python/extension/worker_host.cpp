#include "python/extension/worker_host.h"

#include "harness/sandbox/fork_server.h"
#include "harness/worker/host.h"
#include "python/extension/callbacks.h"
#include "python/extension/suite_conversion.h"

#include <c10/util/ScopeExit.h>

namespace kg::python {
namespace {

/// Set while a CallRequest is being served. Guarded by the GIL.
const ProgressCallback* active_progress_callback = nullptr;

HostHooks make_host_hooks(const py::function& load_suites, const py::function& describe_environment,
                          const py::function& call_function) {
  HostHooks hooks;
  hooks.fork_process = [] {
    return call_with_gil(ErrorSource::kernel, [] { return py::module_::import("os").attr("fork")().cast<int>(); });
  };
  hooks.load_suites = [&](const WorkerConfig& config, Device device) {
    return call_with_gil(ErrorSource::usage, [&] {
      std::vector<Suite> suites;
      for (const py::handle suite : load_suites(dump_json(config), get_name(device))) {
        suites.push_back(convert_suite(suite));
      }
      return suites;
    });
  };
  hooks.describe_environment = [&](Json& environment, Device device) {
    environment.update(Json::parse(call_with_gil(
        ErrorSource::kernel, [&] { return describe_environment(get_name(device)).cast<std::string>(); })));
  };
  hooks.on_ops_linked = [](const std::vector<RegisteredOp>& ops) {
    call_with_gil(ErrorSource::usage, [&] { export_native_references(ops); });
  };
  hooks.call_function = [&](const CallRequest& request, const ProgressCallback& on_progress) {
    return Json::parse(call_with_gil(ErrorSource::usage, [&] {
      active_progress_callback = &on_progress;
      const auto clear_callback = c10::make_scope_exit([] { active_progress_callback = nullptr; });
      return call_function(request.function, dump_json(request.argument)).cast<std::string>();
    }));
  };
  return hooks;
}

}  // namespace

int run_python_host(const std::string& config_json, const py::function& load_suites,
                    const py::function& describe_environment, const py::function& call_function) {
  const HostHooks hooks = make_host_hooks(load_suites, describe_environment, call_function);
  const py::gil_scoped_release released;
  return run_worker_host(Json::parse(config_json).get<WorkerConfig>(), hooks);
}

int run_sandbox_host(const std::string& config_json, const std::string& settings_json, const py::function& load_suites,
                     const py::function& describe_environment, const py::function& warm_up,
                     const py::function& call_function) {
  HostHooks hooks = make_host_hooks(load_suites, describe_environment, call_function);
  hooks.warm_up_device = [&](Device device) { call_with_gil(ErrorSource::usage, [&] { warm_up(get_name(device)); }); };
  const WorkerConfig config = Json::parse(config_json).get<WorkerConfig>();
  const py::gil_scoped_release released;
  return run_fork_server(
      Json::parse(settings_json).get<SandboxSettings>(),
      {.fork_worker = hooks.fork_process, .serve_requests = [&] { run_worker_without_host(config, hooks); }});
}

void report_stage(const std::string& stage) {
  if (active_progress_callback != nullptr) (*active_progress_callback)(stage);
}

}  // namespace kg::python
