#pragma once

#include "harness/gate/trial_runner.h"

namespace kg {

/// Throws Rejection if one of the results `result_indices` of `kernel` has a signed error on `trial` that recurs on
/// other values.
void require_no_bias(TrialRunner& runner, GatedKernel& kernel, const Trial& trial,
                     const std::vector<std::size_t>& result_indices);

}  // namespace kg
