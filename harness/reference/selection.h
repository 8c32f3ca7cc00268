#pragma once

#include "harness/device/interceptor.h"

namespace kg {

/// The input values of an op such as topk, and the indices that it selected.
struct Selection {
  at::Tensor values, indices;  ///< Of equal rank.
  std::int64_t dimension = 0;
};

/// Whether `op` returns indices that are unspecified if values tie. Those of a stable sort are specified.
[[nodiscard]] bool is_selection_op(const InterceptedOp& op);

/// Runs `op` through `next`. If `op` selects indices, appends them to `selections`.
void record_selection(InterceptedOp& op, const Interceptor& next, std::vector<Selection>& selections);

}  // namespace kg
