#pragma once

#include "harness/inputs/input_strategy.h"
#include "harness/protocol/row.h"

#include <exception>
#include <stdexcept>

namespace kg {

/// The gate's conclusion about one kernel on one case.
struct Finding {
  Verdict verdict = Verdict::correct;
  std::string detail;
  std::optional<Failure> failure;
  std::optional<double> error_ratio, max_abs_error;
  std::optional<bool> deterministic;
  std::vector<std::string> notes;
  std::vector<StressResult> stress;
  Waiver waiver = Waiver::none;  ///< The declaration that would exempt the kernel from the check that it failed.
  /// For a kernel that the rule rejected on the declared inputs: the RMS of D / s.
  std::optional<double> rounding_error;

  [[nodiscard]] bool is_accepted() const { return verdict == Verdict::correct || verdict == Verdict::unverified; }
  /// Ignores a duplicate.
  void add_note(const std::string& text);

  /// Sets the verdict, detail and failure that correspond to `exception` in the trial `trial_name`. Rethrows
  /// Interrupted.
  void record_error(const std::exception_ptr& exception, const std::string& trial_name);
};

/// Thrown when the values of a kernel's results are wrong.
struct Rejection : std::runtime_error {
  Rejection(const std::string& detail, Failure failure) : std::runtime_error(detail), failure(std::move(failure)) {}
  Failure failure;
  std::optional<double> error_ratio, max_abs_error;
  double mean_error = 1;  ///< The RMS of D / s.
};

}  // namespace kg
