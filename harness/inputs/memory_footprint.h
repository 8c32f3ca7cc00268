#pragma once

#include "registry/frame.h"

#include <expected>

namespace kg {

/// An estimate of the device memory that the gate needs for a case, without the float64 run.
struct MemoryFootprint {
  double max_element_count = 0;  ///< Of the largest tensor.
  double bytes = 0;

  void add_tensor(double element_count, std::size_t element_size, bool is_result);
};

/// Uses the shapes that the op declares.
[[nodiscard]] MemoryFootprint compute_declared_footprint(const Case& workload);

/// Uses the tensors of one trial.
[[nodiscard]] MemoryFootprint compute_trial_footprint(const TrialInputs& inputs,
                                                      const std::vector<at::Tensor>& results);

/// The error states `required_bytes` and the free memory of `device`.
[[nodiscard]] std::expected<void, std::string> check_memory_capacity(double required_bytes, Device device);

}  // namespace kg
