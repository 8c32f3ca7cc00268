#pragma once

#include "harness/gate/output_verifier.h"

namespace kg {

/// Checks that the gate can distinguish correct from incorrect outputs on one case. Throws ProblemError if it cannot.
class SelfTest {
 public:
  explicit SelfTest(Precision precision) : precision_(precision) {}

  /// Requires R not to be all NaN, and a second run of `reference` to pass the gate.
  static void check_reference(Trial& trial, ReferenceEvaluator& reference, Precision precision);

  /// Scores the mutants, zeros and 1.5 * R, as if they were a kernel's outputs, until each is rejected.
  void add_trial(const Trial& trial);
  void check_mutants_rejected() const;

 private:
  struct Mutant {
    const char* name;
    double factor;
    std::vector<ErrorAccumulator> errors;
    bool is_rejected = false;
  };

  Precision precision_;
  std::array<Mutant, 2> mutants_{{{"zeros", 0, {}}, {"1.5 times the reference", 1.5, {}}}};
  bool has_nonzero_output_ = false;
};

}  // namespace kg
