#pragma once
// Decides which kinds of rounding could explain a failure, so that the gate can give a hint.

#include <kernelgate/types.h>

namespace kg::rule {

struct FailureMagnitude {
  double rms_error = 0;  ///< rms(D / s)
  double error_ratio = 0;
  std::int64_t failed_count = 0, element_count = 0;
};

/// False if the error is too large for any rounding, or is gross and confined to a few elements.
[[nodiscard]] bool is_possible_rounding_error(const FailureMagnitude& failure);

/// The correlations of a kernel's error C - T with its error in a second call.
struct ErrorCorrelations {
  double on_same_inputs = 0, on_nearby_inputs = 0;
};

/// Rounding errors repeat on the same inputs, and change with the low bits of the inputs. The error of a bug is a
/// smooth function of the inputs, and that of a race or of damaged memory does not repeat.
[[nodiscard]] bool is_rounding_noise(const ErrorCorrelations& correlations);

struct InputStatistics {
  double mean = 0, standard_deviation = 0;
};

/// Whether `input` has so large a mean that subtracting its moments in a format with `roundoff` gives `rms_error`.
[[nodiscard]] bool is_cancellation_prone(const InputStatistics& input, double rms_error, double roundoff);

struct PrecisionContext {
  Precision declared = Precision::full;
  bool has_products = false;  ///< The reference has a matrix product, a convolution or attention.
  bool has_float16_input = false, has_bfloat16_input = false;
};

/// The precisions below `context.declared` that could cause `rms_error`, from the highest to the lowest.
[[nodiscard]] std::vector<Precision> list_plausible_precisions(const PrecisionContext& context, double rms_error);

}  // namespace kg::rule
