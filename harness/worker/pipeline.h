#pragma once

#include "harness/protocol/job.h"
#include "harness/protocol/observer.h"
#include "registry/registry.h"

namespace kg {

enum class JobStatus : std::uint8_t {
  finished,         ///< Every kernel has a row.
  device_unusable,  ///< A kernel left the device unusable. It has a row; the other kernels may have none.
};

/// Verifies, times and profiles the kernels of one job, and reports their rows to `observer`. Restores torch's
/// generators and flags. Throws Interrupted, UsageError, and DeviceError if the device became unusable and the fault
/// cannot be attributed to one kernel.
JobStatus run_job(const RegisteredOp& op, const Job& job, Device device, Observer& observer);

}  // namespace kg
