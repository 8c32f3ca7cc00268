#pragma once
// The relay sits between the driver and the sandboxed processes, and speaks the protocol of
// harness/protocol/messages.h on its standard input and output.
//
// It handles PrepareRequest, SetTimeoutRequest, BeginEvaluationRequest and EndEvaluationRequest itself, and forwards
// every other request to the process of the current evaluation. If that process terminates or times out, the request is
// answered by an ExitEvent.

#include "harness/sandbox/settings.h"

namespace kg {

/// The timeout, in seconds, for a sandboxed process to warm up.
inline constexpr double sandbox_start_timeout = 300;

/// Returns at the end of standard input. `fork_server` is a socket to `run_fork_server`.
void relay_requests(const SandboxSettings& settings, int fork_server);

}  // namespace kg
