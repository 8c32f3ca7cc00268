#pragma once
// One sandbox consists of three processes:
// - The namespace owner creates the namespaces, and exits only after every process in them has terminated.
// - The supervisor is pid 1 of the namespace, so no other process there can signal it. It enforces the limits, and its
//   exit kills the others.
// - The worker runs the submitted code.

#include "harness/protocol/messages.h"
#include "harness/sandbox/settings.h"

#include <functional>

namespace kg {

/// The file descriptors that a sandbox starts with.
enum SandboxDescriptor : std::uint8_t {
  request_descriptor,  ///< The worker's standard input.
  event_descriptor,    ///< The worker's standard output.
  output_descriptor,   ///< The worker's standard error.
  /// The supervisor's socket. The supervisor reads SandboxCommands until end of file, and writes one ExitEvent.
  control_descriptor,
  sandbox_descriptor_count,
};

enum class SandboxCommand : std::uint8_t { enforce_limits, pause, resume };

struct SandboxHooks {
  std::function<int()> fork_worker;      ///< Replaces `fork` for creating the worker.
  std::function<void()> serve_requests;  ///< Runs in the worker, whose working directory is the scratch directory.
};

/// Makes this process the namespace owner of a sandbox.
[[noreturn]] void run_sandbox_process(const SandboxSettings& settings, const SandboxHooks& hooks);

/// The event for a worker that the sandbox kills. `reason` becomes `ProcessExit::stop_reason`.
[[nodiscard]] ExitEvent make_stop_event(std::string reason);

}  // namespace kg
