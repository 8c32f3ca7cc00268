#pragma once

#include "support/error.h"

#include <cuda_runtime_api.h>

#include <string>

namespace kg {

inline void check_cuda(cudaError_t result, const char* call) {
  if (result != cudaSuccess) throw HarnessError(std::string(call) + ": " + cudaGetErrorString(result));
}

}  // namespace kg
