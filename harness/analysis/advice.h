#pragma once
// Derives the bottleneck and optimization advice from hardware counter values.

#include "profilers/trace/metric_names.h"

#include <optional>
#include <vector>

namespace kg {

struct Diagnosis {
  std::string bound;  ///< docs/profiles.md lists the names. "unknown" if too few counters were read.
  std::vector<std::string> advice;
};

[[nodiscard]] Diagnosis diagnose_bottleneck(const Metrics& metrics);

/// (maximum - minimum) / mean of the SMs' active cycles.
[[nodiscard]] std::optional<double> compute_per_sm_spread(const Metrics& metrics);

}  // namespace kg
