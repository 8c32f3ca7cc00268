#pragma once

#include "profilers/trace/metric_names.h"

#include <functional>
#include <string>
#include <vector>

namespace kg {

struct Counters {
  Metrics values;
  std::vector<std::string> missing;
  int passes = 0;
};

/// The hardware can collect only some counters at once, so `prepare` and `call` run once per pass.
struct CountedWork {
  std::function<void()> prepare;  ///< Not counted.
  std::function<void()> call;
  /// The number of kernels that `call` launches. If positive, only the longest is reported, as in Nsight Compute. If
  /// zero, the counters cover the whole call, including its copies, its graphs and the idle time between launches.
  std::size_t kernels = 0;
};

/// `metrics` must include the duration. Stops activity tracing. Throws HarnessError if counters cannot be read at all.
[[nodiscard]] Counters read_counters(const std::vector<std::string>& metrics, const CountedWork& work);

/// The elements of `metrics` that `chip`, such as "GH100", does not have. Needs no GPU, but from CUPTI 13.2 a driver.
[[nodiscard]] std::vector<std::string> find_unknown_metrics(const std::vector<std::string>& metrics,
                                                            const std::string& chip);

}  // namespace kg
