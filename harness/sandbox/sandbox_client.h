#pragma once
// Runs untrusted problems and candidates on one device, each evaluation in a new, confined, pre-started process.

#include "harness/pool/worker_client.h"

namespace kg {

/// A sandboxed process terminated while it ran submitted code.
struct SandboxExitError : ProblemError {
  SandboxExitError(const std::string& message, ProcessExit process_exit)
      : ProblemError(message), process_exit(std::move(process_exit)) {}

  ProcessExit process_exit;
};

/// The requests of a worker from `make_sandbox_launcher`.
///
/// A crash, a timeout or an exceeded limit ends only the confined process: the next request of the same evaluation is
/// served by another one, with the same files. Every request throws HarnessError if the host itself is lost, and
/// `begin_evaluation` then starts a new host. Results are written by a process that ran submitted code, so they are no
/// more trustworthy than that code.
class SandboxClient {
 public:
  explicit SandboxClient(WorkerClient& client) : host_(&client.get_process()) {}

  /// Starts the host, and waits for a warm process. Throws UsageError if it cannot be confined or has no such device.
  [[nodiscard]] PrepareReply wait_until_warm();

  /// Ends any earlier evaluation. `files` maps file names to contents, which are written to the process's working
  /// directory. `python` is `WorkerConfig::python`, with relative paths: {"problem":{"definition":"d.json",...}}.
  void begin_evaluation(const std::map<std::string, std::string>& files, const Json& python);

  /// As in WorkerClient, but `timeout` also applies to loading the problem.
  [[nodiscard]] Catalogue fetch_catalogue(double timeout);
  void run_job(const Job& job, double timeout, const RowSink& sink);

  /// Calls the Python function "package.module:name" with `argument` in the confined process, and returns its result.
  /// Throws ProblemError if it raises, and SandboxExitError if the process terminates or times out.
  [[nodiscard]] Json call_function(const std::string& function, const Json& argument, double timeout);

  /// Returns, in Chrome's trace format, the captures that the current process has written to the relative path
  /// `capture_directory`. Throws like `call_function`.
  [[nodiscard]] std::string fetch_trace(const std::string& capture_directory, double timeout);

  /// Returns once all processes and files of the evaluation are gone. That is slow on a GPU, so store the result first.
  void end_evaluation() noexcept;

 private:
  template <typename Request>
  Request::Reply exchange_request(const Request& request, double timeout);
  /// Like `exchange_request`, but converts UsageError to ProblemError.
  template <typename Request>
  Request::Reply exchange_with_submitted_code(const Request& request, double timeout);
  void require_running_host() const;

  WorkerProcess* host_;
};

}  // namespace kg
