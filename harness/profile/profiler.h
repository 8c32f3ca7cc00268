#pragma once

#include "harness/execution/kernel_executor.h"
#include "harness/profile/roofline.h"
#include "harness/protocol/job.h"
#include "harness/protocol/observer.h"
#include "profilers/trace/capture.h"
#include "support/error.h"

#include <map>

namespace kg {

/// Reading hardware counters left the device unusable. The kernel has run many times by then, so it is not the cause.
struct CounterCollectionError : HarnessError {
  using HarnessError::HarnessError;
};

/// Aggregates the activity records of timed batches, writes them to a capture file, and adds the roofline and the
/// hardware counters.
class Profiler {
 public:
  /// `kernels` are those of the executor's `TimingSetup`, in the same order. `label` names the case in a trace.
  Profiler(const Case& workload, std::vector<BuiltKernel> kernels, WorkSize work_size, const ProfileOptions& options,
           std::string label);

  void add_batch(SampleBatch batch);
  void finish_capture();

  /// Returns `Row::profile`. In deep mode this calls the kernel again, and may throw CallFailure.
  [[nodiscard]] Json build_profile(std::size_t kernel_index, KernelExecutor& executor, Observer& observer) const;

 private:
  /// The device activities of one name.
  struct LaunchTotals {
    std::size_t launch_count = 0;
    double total_us = 0;
    Activity longest;
  };
  struct KernelTotals {
    std::size_t call_count = 0;
    double busy_us = 0;
    std::map<std::uint32_t, LaunchTotals> launch_totals;  ///< By interned name.
    std::vector<Activity> typical_call;
    std::size_t max_batch_call_count = 0;  ///< The kernel's calls in the batch that `typical_call` is from.
  };

  void choose_typical_call(const SampleBatch& batch, std::size_t kernel_index);
  [[nodiscard]] bool is_kernel_work(const Activity& activity) const;
  void write_to_capture(Activities& activities);
  [[nodiscard]] Json describe_kernels(const KernelTotals& totals) const;
  [[nodiscard]] Json describe_counters(std::size_t kernel_index, KernelExecutor& executor) const;

  const Case* workload_;
  std::vector<BuiltKernel> kernels_;
  WorkSize work_size_;
  const ProfileOptions* options_;
  std::string label_;
  std::vector<KernelTotals> totals_;
  std::vector<std::uint32_t> call_names_;
  std::optional<CaptureWriter> capture_;
  std::uint32_t captured_call_count_ = 0, last_correlation_ = 0;
  std::optional<Activity> case_span_;
};

}  // namespace kg
