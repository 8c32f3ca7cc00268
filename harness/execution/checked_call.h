#pragma once

#include "harness/device/torch_state.h"
#include "harness/execution/buffer_slot.h"
#include "harness/execution/held_results.h"
#include "harness/execution/kernel_executor.h"

namespace kg {

/// Calls kernels on poisoned, guarded buffers that keep their addresses between calls.
class CheckedCaller {
 public:
  explicit CheckedCaller(const TorchStateGuard& torch_state) : torch_state_(&torch_state) {}

  /// The results may alias the buffers. Throws WrongResult, and any exception of the kernel.
  [[nodiscard]] CallResult call_kernel(const KernelDef& kernel, const Case& workload, const TrialInputs& inputs,
                                       const ModuleStateCopies& state_copies, const CallOptions& options);

  /// Restores the global state of torch and of the kernel's front end. Throws WrongResult if it had changed.
  void require_unchanged_globals(const KernelDef& kernel) const;

  void release_buffers();
  /// Releases the buffers, but delays the reuse of host memory that a failed kernel's thread may still write to.
  void abandon_buffers();

 private:
  [[nodiscard]] BufferSlot& acquire_slot(const KernelDef& kernel, const Case& workload, const TrialInputs& inputs,
                                         const CallOptions& options);
  /// Throws WrongResult if an output is a view of an input. Sets `result.overwritten_output`.
  void check_output_memory(const KernelDef& kernel, const TrialInputs& inputs, const CallOptions& options,
                           CallResult& result);

  const TorchStateGuard* torch_state_;
  std::map<const KernelDef*, HeldResults> held_results_;
  std::optional<BufferSlot> slot_;
};

/// Implements `CallOptions::is_unguarded`. Disables torch's caching allocator for the rest of the process.
[[nodiscard]] CallResult call_without_guards(const KernelDef& kernel, const Case& workload, const TrialInputs& inputs,
                                             const ModuleStateCopies& state_copies, const CallOptions& options);

}  // namespace kg
