#pragma once

#include "harness/pool/worker_launcher.h"
#include "harness/sandbox/settings.h"

namespace kg {

/// Returns a launcher that places workers as `inner` does, and makes each one the host of a sandbox. Use such a worker
/// through SandboxClient. It is described by a warm process in which no submitted code has run; describing it throws
/// UsageError if it cannot be confined or has no such device.
[[nodiscard]] std::unique_ptr<WorkerLauncher> make_sandbox_launcher(std::unique_ptr<WorkerLauncher> inner,
                                                                    SandboxSettings settings);

}  // namespace kg
