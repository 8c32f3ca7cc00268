#pragma once

#include "harness/gate/gate.h"

namespace kg {

struct TimedCallAudit {
  std::size_t kernel_index = 0;
  std::size_t call_count = 1;                  ///< The number of consecutive calls on the timed inputs to verify.
  const TrialInputs* unseen_inputs = nullptr;  ///< If not null, one more call receives these.
  double typical_call_us = 0;
  std::function<void()> send_heartbeat;
};

/// Makes more calls in the timing loop, at the same addresses, and has `gate` verify their results. Throws CallFailure
/// if the kernel caches its results.
void verify_timed_calls(KernelExecutor& executor, Gate& gate, const TimingSetup& setup, const TimedCallAudit& audit);

}  // namespace kg
