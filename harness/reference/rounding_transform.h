#pragma once

#include <kernelgate/types.h>

#include "harness/device/interceptor.h"

#include <unordered_set>

namespace kg {

/// The relative error of one rounding to `precision`, or to `dtype`.
[[nodiscard]] double get_roundoff(Precision precision);
[[nodiscard]] double get_roundoff(at::ScalarType dtype);

/// An interceptor that runs a reference in its own dtypes, with the rounding errors that another correct implementation
/// could have. Positions, and the angles that are computed from them, are never rounded.
struct RoundingTransform {
  /// Rounds every op's operands and result to this precision, or only those of products if the precision says so.
  Precision precision = Precision::full;
  /// Perturbs each inexact result by about a rounding error, and breaks ties at random.
  bool jitter = false;
  /// Runs attention on 16-bit operands as products and a softmax, so that their intermediate results are rounded.
  bool decomposes_attention = false;
  /// Adds the error that flash attention's backward pass gets from the rounding of the saved output.
  bool perturbs_softmax_gradient = false;
  bool rounds_scalars = false;

  bool has_rounded = false, is_inside_attention = false;
  std::unordered_set<const c10::StorageImpl*> exact_storages;  ///< Positions, angles and their sines and cosines.

  void operator()(InterceptedOp& op);
};

}  // namespace kg
