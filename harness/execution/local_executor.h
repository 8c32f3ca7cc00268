#pragma once

#include "harness/device/torch_state.h"
#include "harness/execution/kernel_executor.h"
#include "harness/protocol/observer.h"
#include "registry/registry.h"

namespace kg {

/// Returns a `LocalExecutor`, which calls the kernels of `op` in this process. The arguments must outlive it.
/// `observer` receives heartbeats during timed batches.
[[nodiscard]] std::unique_ptr<KernelExecutor> make_local_executor(const RegisteredOp& op, Device device,
                                                                  const TorchStateGuard& torch_state,
                                                                  Observer& observer);

}  // namespace kg
