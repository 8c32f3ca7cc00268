#pragma once

#include "profilers/cuda/activity_decoder.h"

#include <cuda_runtime_api.h>

namespace kg {

inline constexpr auto cupti_skip_reason = "CUPTI 13.2 and later crash without a driver";

/// Detects CUPTI 13.2 by a function that it added, since cuptiGetVersion also crashes without a driver.
inline bool is_cupti_callable() {
  int driver_version = 0;
  const bool has_driver = cudaDriverGetVersion(&driver_version) == cudaSuccess && driver_version > 0;
  return has_driver || load_cupti_record_api().get_struct_size == nullptr;
}

}  // namespace kg
