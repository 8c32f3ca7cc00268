#pragma once

#include <kernelgate/definitions.h>

#include "harness/protocol/kernel_instance.h"

#include <deque>

namespace kg {

/// The registrations of one suite. References are kernels named "reference".
struct Suite {
  std::string name;
  bool shipped = false;
  std::deque<OpDef> ops;
  std::deque<KernelDef> kernels;
  std::vector<std::string> errors;  ///< From the builders, which run in static initializers and cannot throw.
};

/// Returns and clears what the macros have registered since the last call, which is the suite that was loaded last.
[[nodiscard]] Suite take_registrations();

/// An op with its references and kernels. A kernel instance may have one definition for each device.
struct RegisteredOp {
  OpDef op;
  bool shipped = false;
  std::vector<KernelDef> references;
  std::vector<KernelDef> kernels;  ///< One entry for each combination of tuning parameters.
};

/// Merges and validates `suites`. A user's op replaces a shipped op of the same name. Throws UsageError with the file
/// and line.
[[nodiscard]] std::vector<RegisteredOp> link_suites(std::vector<Suite> suites);

[[nodiscard]] KernelInstance get_instance(const KernelDef& kernel);

/// Returns the definition of `instance` for `device`, or else one for another device, or null.
[[nodiscard]] const KernelDef* find_kernel(const RegisteredOp& op, const KernelInstance& instance, Device device);

}  // namespace kg
