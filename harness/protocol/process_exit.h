#pragma once
// How a worker process terminated.

#include <optional>
#include <string>

namespace kg {

struct ProcessExit {
  int signal = 0;  ///< The terminating signal, or 0 if the process exited.
  int exit_code = 0;
  /// Set if its supervisor killed the process after this long without an event.
  std::optional<double> timeout_seconds;
  /// Set if the sandbox killed the process. A predicate, such as "was stopped at the memory limit of 64 MiB".
  std::string stop_reason;

  [[nodiscard]] bool is_timeout() const { return timeout_seconds.has_value(); }
  /// Whether the process received a SIGKILL that kernelgate did not send, as from the OOM killer or an operator.
  [[nodiscard]] bool is_external_kill() const;
};

/// Decodes a status from `waitpid`.
[[nodiscard]] ProcessExit decode_wait_status(int status);

/// A predicate whose subject is the process, such as "was killed by SIGSEGV (Segmentation fault)".
[[nodiscard]] std::string describe_process_exit(const ProcessExit& process_exit);

}  // namespace kg
