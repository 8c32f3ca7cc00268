#include "harness/protocol/process_exit.h"

#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <format>

namespace kg {

bool ProcessExit::is_external_kill() const { return signal == SIGKILL && !is_timeout() && stop_reason.empty(); }

ProcessExit decode_wait_status(int status) {
  return {.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
          .exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : 0};
}

std::string describe_process_exit(const ProcessExit& process_exit) {
  if (!process_exit.stop_reason.empty()) return process_exit.stop_reason;
  if (process_exit.timeout_seconds) {
    return std::format("was stopped after {:g} s without progress", *process_exit.timeout_seconds);
  }
  if (process_exit.signal == 0) return std::format("exited with code {}", process_exit.exit_code);
  const char* name = sigabbrev_np(process_exit.signal);
  if (name == nullptr) return std::format("was killed by signal {}", process_exit.signal);
  return std::format("was killed by SIG{} ({})", name, sigdescr_np(process_exit.signal));
}

}  // namespace kg
