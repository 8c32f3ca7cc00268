#include "harness/sandbox/sandbox_process.h"

#include "harness/sandbox/private_root.h"
#include "harness/sandbox/privileges.h"
#include "harness/sandbox/resource_usage.h"
#include "support/system.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <format>
#include <fstream>
#include <utility>

namespace kg {
namespace {

namespace fs = std::filesystem;

constexpr int limit_check_interval_ms = 25;
constexpr rlim_t max_open_files = 4096;

void write_sandbox_event(int socket, const WorkerEvent& event) {
  const std::string line = encode_event(event);
  send(socket, line.data(), line.size(), MSG_NOSIGNAL);
}

/// Runs `task` in a forked process. An exception must not unwind into the stack frames inherited from the parent.
template <typename Task>
[[noreturn]] void run_and_exit(Task task) {
  try {
    task();
    _exit(0);
  } catch (const std::exception& error) {
    const std::string message =
        std::format("cannot confine a process: {}. See docs/sandbox.md, or use --no-sandbox if you trust every caller",
                    error.what());
    write_sandbox_event(event_descriptor, ErrorEvent{.message = message, .is_usage_error = true});
  }
  _exit(1);
}

void lower_resource_limit(int resource, rlim_t maximum) {
  rlimit limit{};
  check_system_call(getrlimit(resource, &limit), "getrlimit");
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_max, maximum);
  check_system_call(setrlimit(resource, &limit), "setrlimit");
}

void run_confined_worker(const SandboxSettings& settings, const SandboxHooks& hooks, pid_t uid_offset) {
  close(control_descriptor);
  check_system_call(setsid(), "setsid");
  // If the machine runs out of memory despite the limit, the OOM killer chooses this process first.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  lower_resource_limit(RLIMIT_FSIZE, settings.limits.scratch_bytes);
  lower_resource_limit(RLIMIT_NOFILE, max_open_files);
  if (settings.confined) {
    drop_privileges(uid_offset);
    // The supervisor enforces `max_tasks` and reports it. This only bounds growth between two of its checks.
    lower_resource_limit(RLIMIT_NPROC, 2 * settings.limits.max_tasks + 2);
  }
  hooks.serve_requests();
}

class SandboxSupervisor {
 public:
  SandboxSupervisor(const SandboxSettings& settings, pid_t worker) : settings_(&settings), worker_(worker) {}

  /// Also returns, with the worker still running, if it exceeds a limit or the control socket is closed.
  ExitEvent wait_for_worker_exit() {
    sigset_t sigchld_set{};
    sigemptyset(&sigchld_set);
    sigaddset(&sigchld_set, SIGCHLD);
    sigprocmask(SIG_BLOCK, &sigchld_set, nullptr);
    const int signals = check_system_call(signalfd(-1, &sigchld_set, SFD_NONBLOCK), "signalfd");
    for (;;) {
      if (std::optional<ExitEvent> event = reap_children()) return *event;
      if (std::optional<ExitEvent> event = enforces_limits_ ? find_exceeded_limit() : std::nullopt) return *event;
      std::array<pollfd, 2> sources{{{control_descriptor, POLLIN, 0}, {signals, POLLIN, 0}}};
      poll(sources.data(), sources.size(), enforces_limits_ ? limit_check_interval_ms : -1);
      for (signalfd_siginfo ignored{}; read(signals, &ignored, sizeof ignored) > 0;) {
      }
      if (sources[0].revents != 0 && !handle_command()) return make_stop_event("was stopped");
    }
  }

  void signal_all_processes(int signal) const {
    // In a pid namespace, -1 selects that namespace. Outside one it would select all of the user's processes.
    kill(settings_->confined && getpid() == 1 ? -1 : -worker_, signal);
  }

 private:
  [[nodiscard]] std::optional<ExitEvent> reap_children() const {
    int status = 0;
    for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (child == worker_) return ExitEvent{decode_wait_status(status)};
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<ExitEvent> find_exceeded_limit() {
    const SandboxLimits& limits = settings_->limits;
    const ResourceUsage usage = settings_->confined ? read_namespace_usage() : read_process_usage(worker_);
    if (usage.task_count > limits.max_tasks) {
      return make_stop_event(std::format("was stopped at the limit of {} processes and threads", limits.max_tasks));
    }
    // Between vfork and exec, a child reports its parent's memory too, so two consecutive checks must fail.
    const bool is_over_memory_limit = usage.memory_bytes > limits.memory_bytes;
    if (std::exchange(was_over_memory_limit_, is_over_memory_limit) && is_over_memory_limit) {
      return make_stop_event(std::format("was stopped at the memory limit of {} MiB", limits.memory_bytes >> 20U));
    }
    return std::nullopt;
  }

  bool handle_command() {
    SandboxCommand command{};
    if (read(control_descriptor, &command, sizeof command) <= 0) return false;
    if (command == SandboxCommand::enforce_limits) {
      enforces_limits_ = true;
    } else {
      signal_all_processes(command == SandboxCommand::pause ? SIGSTOP : SIGCONT);
    }
    return true;
  }

  const SandboxSettings* settings_;
  pid_t worker_;
  bool enforces_limits_ = false, was_over_memory_limit_ = false;
};

void run_supervisor_process(const SandboxSettings& settings, const SandboxHooks& hooks, pid_t uid_offset) {
  if (settings.confined) enter_private_root(settings);
  const pid_t worker = check_system_call(hooks.fork_worker(), "fork");
  if (worker == 0) run_and_exit([&] { run_confined_worker(settings, hooks, uid_offset); });
  prctl(PR_SET_DUMPABLE, 0);
  SandboxSupervisor supervisor(settings, worker);
  const ExitEvent exit_event = supervisor.wait_for_worker_exit();
  supervisor.signal_all_processes(SIGKILL);
  write_sandbox_event(control_descriptor, exit_event);
  if (!settings.confined && kill(worker, 0) == 0) {
    // The worker may not have called setsid yet.
    kill(worker, SIGKILL);
    waitpid(worker, nullptr, 0);
  }
}

fs::path enter_temporary_directory() {
  std::string directory = fs::temp_directory_path() / "kernelgate-XXXXXX";
  check_system_call(mkdtemp(directory.data()) == nullptr ? -1 : 0, "mkdtemp");
  fs::current_path(directory);
  return directory;
}

}  // namespace

ExitEvent make_stop_event(std::string reason) { return {{.signal = SIGKILL, .stop_reason = std::move(reason)}}; }

void run_sandbox_process(const SandboxSettings& settings, const SandboxHooks& hooks) {
  run_and_exit([&] {
    // Outside the host's process group, the sandbox survives the host and cleans up when its control socket closes.
    check_system_call(setsid(), "setsid");
    const pid_t owner_pid = getpid();
    if (settings.confined) enter_namespaces();
    const fs::path temporary = settings.confined ? fs::path() : enter_temporary_directory();
    const pid_t supervisor = check_system_call(fork(), "fork");
    if (supervisor == 0) run_and_exit([&] { run_supervisor_process(settings, hooks, owner_pid); });
    TEMP_FAILURE_RETRY(waitpid(supervisor, nullptr, 0));
    std::error_code ignored;
    if (!settings.confined) fs::remove_all(temporary, ignored);
  });
}

}  // namespace kg
