#include "harness/sandbox/sandbox_client.h"

#include "harness/sandbox/relay.h"

namespace kg {
namespace {

// The relay enforces the timeouts. This margin only detects a hung relay, and must cover the start of a new process.
constexpr double relay_timeout_margin = 2 * sandbox_start_timeout;

}  // namespace

void SandboxClient::require_running_host() const {
  if (!host_->is_running()) throw HarnessError(host_->append_output_tail("the sandbox's host process was lost"));
}

template <typename Request>
Request::Reply SandboxClient::exchange_request(const Request& request, double timeout) {
  host_->send_request(SetTimeoutRequest{timeout});
  host_->send_request(request);
  WorkerEvent event = host_->receive_event(timeout + relay_timeout_margin);
  require_running_host();
  if (const auto* exit_event = std::get_if<ExitEvent>(&event)) {
    throw SandboxExitError(host_->append_output_tail("the process " + describe_process_exit(exit_event->process_exit)),
                           exit_event->process_exit);
  }
  if (const auto* error = std::get_if<ErrorEvent>(&event)) throw_worker_error(*error);
  // The relay forwards no other type of event.
  return std::get<typename Request::Reply>(std::move(event));
}

template <typename Request>
Request::Reply SandboxClient::exchange_with_submitted_code(const Request& request, double timeout) {
  try {
    return exchange_request(request, timeout);
  } catch (const UsageError& error) {
    throw ProblemError(error.what());
  }
}

PrepareReply SandboxClient::wait_until_warm() { return exchange_request(PrepareRequest{}, sandbox_start_timeout); }

void SandboxClient::begin_evaluation(const std::map<std::string, std::string>& files, const Json& python) {
  host_->send_request(BeginEvaluationRequest{{.function = "kernelgate._entry_points.sandbox_worker:receive_evaluation",
                                              .argument = {{"files", files}, {"python", python}}}});
}

Catalogue SandboxClient::fetch_catalogue(double timeout) { return exchange_request(CatalogueRequest{}, timeout).ops; }

void SandboxClient::run_job(const Job& job, double timeout, const RowSink& sink) {
  const std::size_t launch_count = host_->get_launch_count();
  host_->send_request(SetTimeoutRequest{timeout});
  // The rows are buffered, so that the host is idle if `sink` throws.
  std::vector<std::pair<Row, std::optional<ProcessExit>>> results;
  const auto buffer_row = [&](Row row, const std::optional<ProcessExit>& process_exit) {
    // The loss of the host must not be reported as a kernel's crash.
    require_running_host();
    if (host_->get_launch_count() != launch_count)
      throw HarnessError("the sandbox was restarted during the evaluation");
    results.emplace_back(std::move(row), process_exit);
  };
  run_job_with_retries(*host_, job, timeout + relay_timeout_margin, buffer_row);
  for (auto& [row, process_exit] : results) sink(std::move(row), process_exit);
}

Json SandboxClient::call_function(const std::string& function, const Json& argument, double timeout) {
  return exchange_with_submitted_code(CallRequest{function, argument}, timeout).result;
}

std::string SandboxClient::fetch_trace(const std::string& capture_directory, double timeout) {
  return exchange_with_submitted_code(TraceRequest{capture_directory}, timeout).text;
}

void SandboxClient::end_evaluation() noexcept {
  try {
    if (host_->is_running()) exchange_request(EndEvaluationRequest{}, 0);
  } catch (...) {
    host_->kill_host();
  }
}

}  // namespace kg
