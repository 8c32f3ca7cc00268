#pragma once
// The correctness stage of a job: the default gate, hints, and the stress tier; or the replay of one trial.

#include "harness/gate/gate.h"

namespace kg {

class VerificationStage {
 public:
  /// `kernels` were built for `workload`.
  VerificationStage(const Case& workload, std::vector<BuiltKernel> kernels, const GateContext& context);

  /// Throws what `Gate::verify_kernels` throws. The findings are in `get_gate()`.
  void verify_kernels();

  /// Makes and verifies one call of the first kernel, and passes its finding to `report_finding`. On a GPU, it then
  /// repeats the call without guards, for compute-sanitizer.
  void replay_trial(std::string_view trial_name, const std::function<void(const Finding&)>& report_finding);

  [[nodiscard]] Gate& get_gate() { return gate_; }

 private:
  [[nodiscard]] bool is_correct_with(const BuiltKernel& kernel, Precision precision, Waiver waiver) const;
  /// Builds `kernel` for the case of `plan`. Throws Unsupported or CallFailure if it cannot run there.
  [[nodiscard]] BuiltKernel build_for_plan(const BuiltKernel& kernel, const TrialPlan& plan) const;
  void run_stress_plan(const TrialPlan& plan);

  TrialPlan declared_plan_;
  std::vector<BuiltKernel> kernels_;
  GateContext context_;
  Gate gate_;
};

}  // namespace kg
