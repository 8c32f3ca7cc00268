#pragma once
// The performance stage of a job: the timer, the verification of timed calls, and the profiler.

#include "harness/profile/roofline.h"
#include "harness/protocol/job.h"
#include "harness/protocol/observer.h"
#include "harness/timing/sample_accumulator.h"

namespace kg {

class Gate;

struct MeasurementRequest {
  const Case* workload = nullptr;
  std::vector<BuiltKernel> kernels;  ///< In the order of `setup.kernels`.
  std::optional<std::size_t> baseline_index;
  TimingSetup setup;
  WorkSize work_size;
};

struct KernelPerformance {
  Measurement measurement;
  Json profile;  ///< Null unless profiled.
};

/// Times and profiles the kernels as `job` specifies, and returns one entry for each. If `gate` is not null, it
/// verifies timed calls of every candidate. Throws CallFailure, HarnessError, DeviceError, DeviceLost and Interrupted.
[[nodiscard]] std::vector<KernelPerformance> measure_kernels(KernelExecutor& executor,
                                                             const MeasurementRequest& request, const Job& job,
                                                             Gate* gate, Observer& observer);

}  // namespace kg
