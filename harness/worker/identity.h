#pragma once

#include <kernelgate/types.h>

#include "harness/protocol/messages.h"

namespace kg {

/// Requires that `device` is open.
[[nodiscard]] WorkerIdentity identify_worker(Device device);

/// The paths of the shared libraries in this process.
[[nodiscard]] std::vector<std::string> list_loaded_libraries();

}  // namespace kg
