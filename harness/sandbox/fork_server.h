#pragma once

#include "harness/sandbox/sandbox_process.h"

namespace kg {

/// Runs the host of a sandboxed worker, and returns its exit code. It forks the relay, which takes over standard input
/// and output, and then only forks sandboxes on the relay's request. The memory that a sandbox inherits therefore never
/// contains a request.
[[nodiscard]] int run_fork_server(const SandboxSettings& settings, const SandboxHooks& hooks);

}  // namespace kg
