#pragma once

#include "../operands.h"
#include "pack.cuh"

namespace suites::cuda {

/// The arguments of one call of a row kernel. The launch functions take the formula's operands after it.
template <typename Formula, typename T>
struct RowJob {
  Formula formula;
  std::int64_t rows, cols;
  T* out;
  const T* in;
  char* partials;  ///< The workspace of split_kernel.cuh, or nullptr.
  cudaStream_t stream;
};

}  // namespace suites::cuda
