#pragma once
// How to start a worker process, and the errors that its failure raises.

#include "harness/protocol/messages.h"
#include "support/error.h"

#include <functional>
#include <map>

namespace kg {

struct WorkerOptions {
  /// The program, looked up in PATH, and its first arguments. `worker_flag` and `config` are appended.
  std::vector<std::string> argv;
  WorkerConfig config;
  std::map<std::string, std::string> environment;  ///< Overrides of this process's environment.
  /// The timeout, in seconds, while the worker starts and loads its suites.
  double start_timeout = 600;
  /// Called at least ten times per second while waiting. An exception, such as Interrupted, propagates to the caller.
  std::function<void()> on_poll;
  /// Receives what the worker and its kernels print. If empty, that goes to standard error.
  std::function<void(std::string_view)> on_output;
  /// For a remote worker: `srun` and its options. Its first event has no timeout, since it may wait in Slurm's queue.
  std::vector<std::string> launcher_argv;
  /// If true, closing the worker kills it. Otherwise it gets time to exit, in which sanitizers write their reports.
  bool kill_on_close = false;
};

/// A worker failed, and no kernel is at fault.
struct WorkerError : HarnessError {
  explicit WorkerError(const std::string& message, std::optional<ProcessExit> process_exit = std::nullopt)
      : HarnessError(message), process_exit(std::move(process_exit)) {}

  std::optional<ProcessExit> process_exit;  ///< Set if the cause is the termination of a process.
};

/// A remote worker has terminated or is unreachable, as when its node fails.
struct WorkerLost : WorkerError {
  using WorkerError::WorkerError;
};

}  // namespace kg
