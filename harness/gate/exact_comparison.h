#pragma once
// Compares the results that the rule does not cover: integers, booleans, quantized codes, and all results of a
// `non_compute` op.

#include "harness/gate/trial.h"

namespace kg {

struct Mismatch {
  at::Tensor failing;  ///< Undefined if the result passes.
  std::string description;
  at::Tensor off_by_one;  ///< The quantized codes that were accepted although off by one step. May be undefined.
};

[[nodiscard]] bool is_quantized_output(const Trial& trial, std::size_t result_index);

[[nodiscard]] Mismatch compare_exactly(Trial& trial, std::size_t result_index, Precision precision,
                                       const Tensors& results);

}  // namespace kg
