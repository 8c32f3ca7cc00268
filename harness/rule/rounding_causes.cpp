#include "harness/rule/rounding_causes.h"

#include "harness/rule/acceptance_policy.h"

namespace kg::rule {

bool is_possible_rounding_error(const FailureMagnitude& failure) {
  constexpr double max_rms_error = 0.25;
  if (failure.rms_error > max_rms_error) return false;
  // Rounding affects many elements, so a gross error in under 2% of them has another cause.
  const bool is_localized = failure.failed_count * 50 < failure.element_count;
  return !is_localized || failure.error_ratio <= gross_error_ratio;
}

bool is_rounding_noise(const ErrorCorrelations& correlations) {
  return correlations.on_same_inputs > 0.9 && correlations.on_nearby_inputs < 0.97;
}

bool is_cancellation_prone(const InputStatistics& input, double rms_error, double roundoff) {
  const double offset = std::abs(input.mean) / input.standard_deviation;
  // A sequential sum of 4096 terms has about this many times the error of one rounding.
  constexpr double max_amplification = 32;
  return offset > 3 && rms_error < max_amplification * roundoff * offset * offset;
}

std::vector<Precision> list_plausible_precisions(const PrecisionContext& context, double rms_error) {
  std::vector<Precision> precisions;
  const auto add_precision = [&](Precision precision, double roundoff) {
    constexpr double max_amplification = 256;
    if (precision > context.declared && rms_error < max_amplification * roundoff) precisions.push_back(precision);
  };
  const bool has_16_bit_input = context.has_float16_input || context.has_bfloat16_input;
  if (context.has_products && !has_16_bit_input) add_precision(Precision::tf32, 0x1p-10);
  if (!context.has_bfloat16_input) add_precision(Precision::float16, 0x1p-11);
  if (!context.has_float16_input) add_precision(Precision::bfloat16, 0x1p-8);
  if (context.has_products && rms_error > 0x1p-7) add_precision(Precision::fp8, 0x1p-4);
  return precisions;
}

}  // namespace kg::rule
