#include "harness/execution/eligibility.h"

#include "harness/device/device.h"

#include <algorithm>
#include <format>

namespace kg {

std::expected<void, std::string> check_kernel_support(const KernelDef& kernel, const Case& workload) {
  if (kernel.device && *kernel.device != workload.device) {
    return std::unexpected(std::format("runs only on {}", get_name(*kernel.device)));
  }
  if (!kernel.dtypes.empty() && !std::ranges::contains(kernel.dtypes, workload.dtype)) {
    return std::unexpected(std::format("does not take {}", get_name(workload.dtype)));
  }
  if (!kernel.capabilities.empty()) {
    const std::vector<std::string> device_capabilities = get_capabilities(workload.device);
    for (const std::string& capability : kernel.capabilities) {
      if (!std::ranges::contains(device_capabilities, capability)) return std::unexpected("needs " + capability);
    }
  }
  Frame frame{.workload = &workload, .kernel = &kernel};
  if (!kernel.supports || kernel.supports(Call(frame))) return {};
  return std::unexpected(kernel.unsupported_reason.empty() ? "declines this case" : kernel.unsupported_reason);
}

}  // namespace kg
