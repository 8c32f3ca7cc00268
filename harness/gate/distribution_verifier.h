#pragma once

#include "harness/gate/trial.h"

namespace kg {

/// Judges a random op: compares many calls of a kernel with many runs of the reference, all on the inputs of one trial.
class DistributionVerifier {
 public:
  /// Whether some of several more runs of the reference differ from R.
  [[nodiscard]] static bool has_random_results(const Trial& trial);

  /// Runs the reference `get_sample_count()` times. Throws ProblemError.
  DistributionVerifier(const Trial& trial, Precision precision);

  /// The results of a sequence of calls, reduced to the elements that are tested.
  using Sample = std::vector<Tensors>;

  [[nodiscard]] std::int64_t get_sample_count() const { return sample_count_; }
  static void add_call(Sample& sample, const Tensors& results);
  /// Throws Rejection if `sample` has another distribution than the reference.
  void verify_sample(const Sample& sample) const;

 private:
  struct ResultModel {
    std::string name;
    std::int64_t row_length = 1;
    double relative_tolerance = 0;
    at::Tensor pilot;  ///< A few runs of the reference, from which the statistics of other runs are computed.
    at::Tensor mean, deviation, tolerance;
    at::Tensor sorted_values, sorted_statistics;  ///< Of further runs, each column sorted.
    bool is_always_different = false;             ///< No two consecutive runs were equal.
  };

  [[nodiscard]] static at::Tensor compute_statistics(const ResultModel& model, const at::Tensor& runs);

  std::string trial_name_;
  std::int64_t sample_count_;
  std::vector<ResultModel> models_;
};

}  // namespace kg
