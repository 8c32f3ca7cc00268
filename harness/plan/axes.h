#pragma once

#include "harness/plan/document.h"
#include "harness/protocol/catalogue.h"

#include <map>

namespace kg {

/// The values that the config gives for one case, by axis name.
using GivenAxes = std::map<std::string_view, const Field*>;

/// Returns a job's `axes`: parses each value according to its axis's kind, evaluates expressions and applies defaults.
/// Throws UsageError for an invalid value, or if a tensor would have a negative or fractional size. The error is
/// reported at the value, or at `location` if there is none.
[[nodiscard]] Json resolve_axes(const OpInfo& op, const GivenAxes& given, const Field& location);

}  // namespace kg
