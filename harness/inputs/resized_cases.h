#pragma once
// Cases that differ from a declared one in the size of one axis.

#include "harness/inputs/memory_footprint.h"

namespace kg {

struct ResizedCase {
  std::string name;  ///< Such as "rows=7". Empty if the name of the strategy identifies the case.
  Case workload;
  std::string skip_reason;  ///< Empty if the case can run on this device.
};

/// Replaces the literal sizes in the inputs of an open op with axes, so that they can vary. Equal sizes share one
/// axis, and sizes that a factory's tensor has stay literal. Returns the modified op, which `workload.op` then points
/// to, or null if the op is unchanged.
[[nodiscard]] std::shared_ptr<const OpDef> convert_literal_sizes_to_axes(Case& workload);

/// Sets each size axis in turn to 0, 1, primes, and values next to common tile sizes. `footprint` is that of `base`.
[[nodiscard]] std::vector<ResizedCase> make_edge_size_cases(const Case& base, const MemoryFootprint& footprint);

/// Returns one case whose largest tensor has just over 2^31 elements, or none if no axis gives that.
[[nodiscard]] std::vector<ResizedCase> make_int32_overflow_cases(const Case& base, const MemoryFootprint& footprint);

}  // namespace kg
