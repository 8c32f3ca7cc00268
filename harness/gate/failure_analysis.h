#pragma once

#include "harness/protocol/row.h"

#include <ATen/core/Tensor.h>

namespace kg {

/// One output of one call, with its expected values. All tensors have the same shape.
struct FailedComparison {
  at::Tensor candidate, reference, truth;
  at::Tensor failing;                  ///< A boolean mask with at least one true element.
  std::optional<std::uint8_t> poison;  ///< The byte that filled the output's memory before the call.
};

/// Counts the failing elements, finds those with the largest errors, and describes their location and values.
[[nodiscard]] Failure analyze_failure(const FailedComparison& comparison);

/// Returns text such as "out: 7 of 4096 elements `description` (the last 7 elements: zero)".
[[nodiscard]] std::string format_failure(const Failure& failure, std::string_view description);

}  // namespace kg
