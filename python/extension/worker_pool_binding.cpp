#include "python/extension/worker_pool_binding.h"

#include "harness/pool/worker_pool.h"
#include "python/extension/execution.h"

#include <pybind11/stl.h>
#include <unistd.h>

namespace kg::python {
namespace {

struct CallOutcome {
  std::string verdict, result, stage, detail, output;
  int signal = 0, exit_code = 0;
};

CallOutcome make_call_outcome(const RequestOutcome& request) {
  CallOutcome outcome{.result = dump_json(request.result),
                      .stage = request.last_step.value_or(""),
                      .detail = request.error_message,
                      .output = request.output_tail};
  if (request.status == RequestOutcome::Status::completed) return outcome;
  Verdict verdict = Verdict::harness_error;
  if (const std::optional<ProcessExit>& process_exit = request.process_exit) {
    outcome.detail = describe_process_exit(*process_exit);
    outcome.signal = process_exit->is_timeout() ? 0 : process_exit->signal;
    outcome.exit_code = process_exit->exit_code;
    if (request.last_step) verdict = process_exit->is_timeout() ? Verdict::timed_out : Verdict::crashed;
  }
  outcome.verdict = get_verdict_name(verdict);
  return outcome;
}

/// A worker's output may be cut inside a UTF-8 sequence.
py::object decode_worker_output(std::string_view output) {
  return py::bytes(output).attr("decode")("utf-8", "replace");
}

/// Writes to `sys.stderr` rather than to descriptor 2, so that a notebook shows the output.
void write_to_python_stderr(std::string_view output) {
  call_with_gil(ErrorSource::usage,
                [&] { py::module_::import("sys").attr("stderr").attr("write")(decode_worker_output(output)); });
}

/// A pool of workers on one device, with a lease on each of them.
class PythonWorkerPool {
 public:
  PythonWorkerPool(std::vector<std::string> argv, const std::string& config_json, std::size_t worker_count,
                   std::map<std::string, std::string> environment, bool forward_output)
      : state_(std::make_unique<State>(
            WorkerOptions{.argv = std::move(argv),
                          .config = Json::parse(config_json).get<WorkerConfig>(),
                          .environment = std::move(environment),
                          .on_poll = check_signals,
                          .on_output = forward_output ? write_to_python_stderr : +[](std::string_view) {},
                          .kill_on_close = true},
            worker_count)) {}

  ~PythonWorkerPool() {
    // A copy in a forked process, such as a data loader's, must not kill its parent's workers.
    if (getpid() != owner_pid_) std::ignore = state_.release();
  }

  void start_workers() {
    for (WorkerLease& lease : state_->leases) lease.get_client().get_process().ensure_started();
  }

  void kill_worker(std::size_t index) { state_->leases.at(index).stop_worker(); }

  void kill_all_workers() {
    for (WorkerLease& lease : state_->leases) lease.stop_worker();
  }

  std::vector<CallOutcome> call_functions(const std::vector<std::tuple<std::size_t, std::string, std::string>>& calls,
                                          double timeout) {
    std::vector<FunctionCall> function_calls;
    for (const auto& [index, function, argument_json] : calls) {
      WorkerLease* lease = &state_->leases.at(index);
      if (std::ranges::contains(function_calls, lease, &FunctionCall::lease)) {
        throw std::invalid_argument("calls: each worker index may appear only once");
      }
      function_calls.push_back({lease, {function, Json::parse(argument_json)}});
    }
    std::vector<CallOutcome> outcomes;
    for (const RequestOutcome& outcome : state_->pool.call_functions(function_calls, timeout)) {
      outcomes.push_back(make_call_outcome(outcome));
    }
    return outcomes;
  }

  std::string run_ops(const std::string& job_json, double timeout) {
    WorkerClient& client = state_->leases.at(0).get_client();
    const Job settings = Json::parse(job_json).get<Job>();
    const Catalogue ops = client.fetch_catalogue();
    const Json environment = client.fetch_environment();
    std::vector<Row> rows;
    for (std::size_t index = 0; index < ops.size(); ++index) {
      Job job = make_case_job(settings, ops[index].name, index);
      for (const AxisInfo& axis : ops[index].axes) job.axes[axis.name] = axis.default_value;
      client.run_job(job, timeout, [&](Row row, const auto& /*process_exit*/) { rows.push_back(std::move(row)); });
    }
    client.retire_process();
    return serialize_results(environment, rows);
  }

 private:
  struct State {
    State(WorkerOptions options, std::size_t worker_count)
        : pool(std::move(options), make_shared_device_launcher(worker_count)) {
      while (leases.size() < worker_count) leases.push_back(pool.acquire_worker());
    }

    WorkerPool pool;
    std::vector<WorkerLease> leases;
  };

  std::unique_ptr<State> state_;
  pid_t owner_pid_ = getpid();
};

}  // namespace

void bind_worker_pool(py::module_& module) {
  py::class_<CallOutcome>(module, "CallOutcome")
      .def_readonly("verdict", &CallOutcome::verdict)
      .def_readonly("result", &CallOutcome::result)
      .def_readonly("stage", &CallOutcome::stage)
      .def_readonly("detail", &CallOutcome::detail)
      .def_readonly("signal", &CallOutcome::signal)
      .def_readonly("exit_code", &CallOutcome::exit_code)
      .def_property_readonly("output", [](const CallOutcome& outcome) { return decode_worker_output(outcome.output); });

  const py::call_guard<py::gil_scoped_release> without_gil;
  py::class_<PythonWorkerPool>(module, "WorkerPool")
      .def(py::init<std::vector<std::string>, const std::string&, std::size_t, std::map<std::string, std::string>,
                    bool>())
      .def("start_workers", &PythonWorkerPool::start_workers, without_gil)
      .def("call_functions", &PythonWorkerPool::call_functions, without_gil)
      .def("run_ops", &PythonWorkerPool::run_ops, without_gil)
      .def("kill_worker", &PythonWorkerPool::kill_worker, without_gil)
      .def("close", &PythonWorkerPool::kill_all_workers, without_gil);
}

}  // namespace kg::python
