#pragma once

#include "harness/gate/error_accumulator.h"
#include "harness/gate/trial.h"
#include "harness/protocol/job.h"
#include "harness/rule/acceptance_policy.h"

namespace kg {

/// Verifies one kernel's results over several trials, by the rule.
class OutputVerifier {
 public:
  OutputVerifier(Precision precision, const GateOptions& options) : precision_(precision), options_(&options) {}

  /// Throws WrongResult or Rejection if `call_result` fails regardless of later trials.
  void add_trial(Trial& trial, const CallResult& call_result);

  /// Whether each call so far passed when scored in isolation.
  [[nodiscard]] bool has_passed_all_calls() const { return has_passed_all_calls_; }
  /// Whether some output fails so narrowly, or on so few rows, that further trials must decide.
  [[nodiscard]] bool needs_more_trials() const;
  /// Applies the rule to all trials, and records the errors in `finding`. Throws Rejection.
  void check_errors(Finding& finding) const;
  /// The indices of the results that pass the rule with an error that could contain a bias.
  [[nodiscard]] std::vector<std::size_t> list_possibly_biased_results() const;

 private:
  struct OutputRecord {
    std::string name;
    ErrorAccumulator errors;
    rule::Format format;
    bool is_tolerated = true;  ///< Every trial that failed the rule was within the stated tolerance.
    bool is_float = false;
    std::int64_t exact_trial_count = 0;
    at::Tensor always_off_by_one;  ///< The quantized codes that were off by one step in every trial.
    std::optional<Rejection> systematic_code_error;
  };

  void add_float_output(Trial& trial, std::size_t result_index, const CallResult& call_result);
  void add_exact_output(Trial& trial, std::size_t result_index, const CallResult& call_result);
  [[nodiscard]] bool is_tolerated_output(const at::Tensor& candidate, const at::Tensor& reference);

  Precision precision_;
  const GateOptions* options_;
  std::vector<OutputRecord> records_;
  bool has_passed_all_calls_ = true;
  bool has_ignored_tolerance_ = false, has_near_ties_ = false, has_tolerated_exact_output_ = false;
};

/// Whether `candidate` is within a stated tolerance of `reference` that an output of zeros would not pass.
[[nodiscard]] bool is_within_usable_tolerance(const at::Tensor& candidate, const at::Tensor& reference,
                                              const GateOptions& options);

/// Describes the elements of a result that are set in `failing`.
[[nodiscard]] Rejection make_rejection(const Trial& trial, std::size_t result_index, const CallResult& call_result,
                                       const at::Tensor& failing, const std::string& description);

/// Throws WrongResult unless `results` are plain tensors with the count, shapes, dtypes and devices that `trial`
/// expects.
void require_expected_metadata(const Trial& trial, const Tensors& results);

}  // namespace kg
