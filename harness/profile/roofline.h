#pragma once

#include "registry/frame.h"
#include "support/json.h"

namespace kg {

/// The work of one call.
struct WorkSize {
  double traffic_bytes = 0;  ///< The op's `.bytes`, or else the size of all inputs and results.
  std::optional<double> flops;
};

/// Returns the `roofline` of a profile for a GPU call that takes `call_us` at `precision`. Each peak rate is measured
/// at its first use.
[[nodiscard]] Json compute_roofline(const Case& workload, const WorkSize& work_size, Precision precision,
                                    double call_us);

}  // namespace kg
