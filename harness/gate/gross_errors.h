#pragma once
// Judges the trials on varied values, where only a gross error at which the reference is accurate rejects a kernel.

#include "harness/gate/output_verifier.h"

namespace kg {

/// Compares kernels with R alone, in one pass and without the float64 run. Most varied trials need nothing else.
class ReferenceScreen {
 public:
  /// `declared_scales` has the RMS of each result on the declared inputs.
  ReferenceScreen(const Trial& trial, const std::vector<double>& declared_scales);

  [[nodiscard]] bool has_nan_reference() const;
  /// Whether `results` are so close to R that they pass the trial's policy.
  [[nodiscard]] bool is_matched_by(const Tensors& results) const;

 private:
  const Trial* trial_;
  std::vector<std::optional<ExpectedOutput>> outputs_;
};

struct GrossErrorContext {
  Precision precision = Precision::full;
  const GateOptions* options = nullptr;
  const CaseTraits* traits = nullptr;
  const std::vector<double>* declared_scales = nullptr;
};

/// Throws Rejection if `call_result` has a gross error that no perturbed run of the reference has.
void require_no_gross_error(Trial& trial, const CallResult& call_result, const GrossErrorContext& context);

}  // namespace kg
