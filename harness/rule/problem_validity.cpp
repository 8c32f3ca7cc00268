#include "harness/rule/problem_validity.h"

namespace kg::rule {

bool has_nonzero_output(const ReferenceSummary& output, const Format& format) {
  return output.max_magnitude > 8 * format.min_subnormal;
}

bool is_random_reference(const Score& second_run, std::int64_t element_count) {
  // A single element is its own scale, so near zero its rounding error can be arbitrarily large in relative terms.
  return element_count > 1 && second_run.rms_error > 0.1;
}

bool is_suspect_reference_error(double rms_reference_error, const Format& format) {
  return rms_reference_error > 2 * format.roundoff + format.relative_margin / 4;
}

bool is_mutant_rejected(const Score& mutant) { return mutant.get_error_ratio() > 4; }

bool is_reduced_output(std::int64_t element_count) { return element_count < 32; }

bool is_sensitive_to_input(const Score& regenerated) { return regenerated.get_error_ratio() > 8; }

}  // namespace kg::rule
