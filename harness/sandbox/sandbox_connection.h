#pragma once
// The relay's connection to one sandbox. Each sandbox has its own sockets and pipes, so data that it leaves in them
// cannot reach another evaluation.

#include "harness/sandbox/sandbox_process.h"
#include "support/system.h"

namespace kg {

class SandboxConnection {
 public:
  /// Requests a new sandbox through the socket `fork_server`. `output_limit` is in bytes.
  SandboxConnection(int fork_server, std::uint64_t output_limit);

  /// Never blocks: `receive_event` writes the bytes that do not fit in the socket's buffer.
  void send_request(const WorkerRequest& request);
  void send_command(SandboxCommand command) const;

  /// Returns the worker's next event, and copies its output to standard error. Returns an ExitEvent, which the worker
  /// cannot forge, if it has terminated, timed out or violated a limit. The caller must then call `stop_processes`.
  [[nodiscard]] WorkerEvent receive_event(double timeout);

  /// Kills all processes of the sandbox and waits for them. Throws HarnessError if they do not terminate.
  void stop_processes();

 private:
  [[nodiscard]] std::optional<WorkerEvent> pop_buffered_event();
  void write_requests();
  /// Both return false if no data was available.
  bool read_events();
  bool copy_output();
  [[nodiscard]] WorkerEvent read_exit_event();

  Descriptor channel_, output_, control_socket_;
  std::string request_buffer_, event_buffer_;
  std::size_t scanned_size_ = 0;  ///< The length of the prefix of `event_buffer_` that is known to have no line feed.
  std::uint64_t output_limit_, output_bytes_ = 0;
};

/// For the fork server: waits until a SandboxConnection is constructed, and returns the new sandbox's descriptors.
/// Returns an empty vector once the relay has closed `socket`.
[[nodiscard]] std::vector<Descriptor> receive_sandbox_descriptors(int socket);

}  // namespace kg
