#pragma once

#include <kernelgate/types.h>

#include "support/json.h"

namespace kg {

/// Returns the model name of the GPU or the CPU.
[[nodiscard]] std::string get_device_name(Device device);

/// Returns "device" (its name), "device_type", the versions of the driver and libraries, and the GPU's status.
[[nodiscard]] Json describe_environment(Device device);

}  // namespace kg
