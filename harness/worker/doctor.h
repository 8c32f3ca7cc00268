#pragma once

#include <kernelgate/types.h>

#include "support/json.h"

namespace kg {

/// Runs the checks of `kernelgate doctor`. Returns an array of {"name", "status": "ok|warning|failed", "detail"}.
[[nodiscard]] Json run_doctor_checks(Device device);

}  // namespace kg
