#pragma once

#include "registry/frame.h"

#include <expected>

namespace kg {

/// Checks the declared device, dtypes and capabilities of `kernel`, then calls its `supports` predicate. The error is
/// a predicate phrase such as "needs sm_90".
[[nodiscard]] std::expected<void, std::string> check_kernel_support(const KernelDef& kernel, const Case& workload);

}  // namespace kg
