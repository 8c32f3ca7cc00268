#pragma once
// Follows the events of one job or call, and records whose code was running when it ended.

#include "harness/pool/worker_process.h"

namespace kg {

/// The minimum timeout in Stage::harness. A short timeout is meant for kernels, and must not expire while the worker
/// opens a GPU or generates a large input.
inline constexpr double min_harness_timeout = 60;

struct RequestOutcome {
  enum class Status : std::uint8_t {
    completed,
    retired,     ///< The worker replied and then exited, because its device is unusable.
    rejected,    ///< The worker sent an ErrorEvent.
    terminated,  ///< The process crashed, exited or timed out.
  };

  Status status = Status::completed;
  StageEvent last_stage;                    ///< Of a job.
  std::optional<std::string> last_step;     ///< Of a call.
  Json result;                              ///< Of a call that completed.
  std::string error_message;                ///< If `rejected`.
  bool is_usage_error = false;              ///< If `rejected`.
  std::optional<ProcessExit> process_exit;  ///< Always set if `terminated`.
  std::string output_tail;                  ///< If `terminated`.
};

struct RequestTimeouts {
  double harness_seconds;    ///< Between two events while kernelgate's own code runs.
  double user_code_seconds;  ///< Between two events while the problem, a kernel or the called function runs.
};

/// Receives events until the request that was last sent to `process` has ended. Passes each row to `on_row`.
[[nodiscard]] RequestOutcome supervise_request(WorkerProcess& process, RequestTimeouts timeouts,
                                               const std::function<void(Row)>& on_row = nullptr);

/// Waits for the ExitEvent of a process that is retiring. Kills the host if any other event arrives.
void await_process_exit(WorkerProcess& process, double timeout);

}  // namespace kg
