#pragma once
// Applies the rule to matrices of doubles, as the gate's comparison passes do to tensors.

#include "harness/rule/scales.h"
#include "harness/rule/score.h"

#include <random>

namespace kg::rule {

using Matrix = std::vector<std::vector<double>>;

inline const Format float32_format = make_format(float32);

inline ReferenceSummary summarize_row(const std::vector<double>& reference, const std::vector<double>& truth,
                                      const Format& format = float32_format) {
  ReferenceSummary summary;
  for (std::size_t i = 0; i < truth.size(); ++i) summary += summarize_element(reference[i], truth[i], format);
  return summary;
}

/// R and T of one float32 output in one trial.
struct TestOutput {
  Matrix reference, truth;

  [[nodiscard]] OutputScales compute_scales() const {
    std::vector<ReferenceSummary> rows;
    rows.reserve(truth.size());
    for (std::size_t row = 0; row < truth.size(); ++row) rows.push_back(summarize_row(reference[row], truth[row]));
    return compute_output_scales(rows, float32_format, true);
  }

  [[nodiscard]] Bound<double> make_bound(std::size_t row) const {
    const OutputScales scales = compute_scales();
    Bound<double> bound(float32_format);
    bound.set_row(compute_row_bound<double>(float32_format, scales.rows[row], scales.conditioning));
    return bound;
  }

  [[nodiscard]] double compute_element_bound(std::size_t row, std::size_t column) const {
    const Bound<double> bound = make_bound(row);
    return bound.slope * std::abs(truth[row][column]) + bound.base;
  }

  [[nodiscard]] ErrorTotals compare_candidate(const Matrix& candidate) const {
    const OutputScales scales = compute_scales();
    ErrorTotals totals{.reference_error_squares = scales.error_squares,
                       .max_conditioning = scales.conditioning.maximum,
                       .row_count = std::ssize(truth)};
    for (std::size_t row = 0; row < truth.size(); ++row) {
      const Bound<double> bound = make_bound(row);
      RowErrors<double> errors;
      for (std::size_t i = 0; i < truth[row].size(); ++i) {
        errors.add_element(candidate[row][i], truth[row][i], bound, [&] { return reference[row][i]; });
      }
      totals.errors += errors.make_statistics(bound);
      totals.element_count += summarize_row(reference[row], truth[row]).count;
    }
    return totals;
  }

  [[nodiscard]] Score score_candidate(const Matrix& candidate) const {
    return score_single_trial(compare_candidate(candidate), float32_format);
  }
};

inline Matrix scale_matrix(Matrix matrix, double factor) {
  for (std::vector<double>& row : matrix) {
    for (double& value : row) value *= factor;
  }
  return matrix;
}

/// Normal values of a random magnitude, with a random reference error of up to about 1e-3 of that magnitude.
inline TestOutput make_random_output(std::mt19937_64& random) {
  std::normal_distribution<double> normal;
  const double magnitude = std::pow(10.0, std::uniform_real_distribution(-12.0, 4.0)(random));
  const double noise = magnitude * std::pow(10.0, std::uniform_real_distribution(-8.0, -3.0)(random));
  TestOutput output;
  output.truth.assign(1 + random() % 6, std::vector<double>(32 + random() % 32));
  for (std::vector<double>& row : output.truth) {
    std::vector<double>& reference = output.reference.emplace_back();
    for (double& value : row) {
      value = magnitude * normal(random);
      reference.push_back(static_cast<float>(value + noise * normal(random)));
    }
  }
  return output;
}

}  // namespace kg::rule
