#pragma once
// The host process of one worker, and the pipes to it.

#include "harness/pool/worker_options.h"
#include "support/system.h"

#include <sys/types.h>

#include <chrono>

namespace kg {

/// Not thread-safe. The host is killed when the thread that started it exits (PR_SET_PDEATHSIG).
class WorkerProcess {
 public:
  explicit WorkerProcess(WorkerOptions options) : options_(std::move(options)) {}
  ~WorkerProcess();
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  /// Starts the host unless it is running, and does not wait for it. Throws HarnessError if it cannot be executed.
  void ensure_started();

  /// Calls `ensure_started` first.
  void send_request(const WorkerRequest& request);

  /// Returns the next event. It is an ExitEvent if the host terminates, or if no event arrives within `timeout`
  /// seconds, in which case the host is killed. For a remote worker, throws WorkerLost if the host terminates or its
  /// node does not confirm the kill.
  [[nodiscard]] WorkerEvent receive_event(double timeout);

  /// Closes the worker's standard input, so that it exits after answering the requests that it has received.
  void close_input() noexcept { requests_ = Descriptor(); }

  /// Kills the host's process group, and returns the host's wait status.
  int kill_host() noexcept;

  [[nodiscard]] bool is_running() const { return host_pid_ > 0; }
  /// The number of times that the host has been started.
  [[nodiscard]] std::size_t get_launch_count() const { return launch_count_; }
  [[nodiscard]] const WorkerOptions& get_options() const { return options_; }

  /// The last lines that the worker has printed since the last request.
  [[nodiscard]] std::string get_output_tail() const;
  /// Returns `message`, followed by `get_output_tail()` on a new line unless that is empty.
  [[nodiscard]] std::string append_output_tail(std::string message) const;

 private:
  void start_host();
  [[nodiscard]] bool has_host_exited() const;
  /// Sends SIGTERM to the host or its launcher, once. Returns whether it has exited within `timeout`.
  bool terminate_launcher(std::chrono::seconds timeout) noexcept;
  /// Waits up to `timeout_ms` for either pipe, and reads what is available. Returns false if neither became ready.
  bool read_pipes(int timeout_ms);
  void drain_pipes();
  [[nodiscard]] std::optional<WorkerEvent> pop_buffered_event();
  [[nodiscard]] WorkerEvent wait_for_event(double timeout);
  void forward_output(std::string_view output);

  WorkerOptions options_;
  pid_t host_pid_ = 0;
  std::size_t launch_count_ = 0;
  bool is_queued_ = false;  ///< The launcher may still be waiting for a node.
  bool is_launcher_terminated_ = false;
  bool is_loading_ = false;  ///< The process that serves requests has not sent an event yet.
  Descriptor requests_, events_, output_;
  std::string event_buffer_, output_tail_;
  std::size_t scanned_size_ = 0;  ///< The length of the prefix of `event_buffer_` that is known to have no line feed.
};

/// Throws UsageError or WorkerError, according to `event.is_usage_error`.
[[noreturn]] void throw_worker_error(const ErrorEvent& event);

}  // namespace kg
