#include "harness/protocol/catalogue.h"

#include <algorithm>

namespace kg {

KernelInstance get_kernel_instance(const OpInfo& op, const std::string& display_name) {
  const auto kernel = std::ranges::find(op.kernels, display_name, &KernelInfo::name);
  if (kernel == op.kernels.end()) return make_kernel_instance(display_name);
  return kernel->instance.value_or(make_kernel_instance(display_name));
}

}  // namespace kg
