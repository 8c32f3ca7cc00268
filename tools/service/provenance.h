#pragma once
// Identifies the service's build, and the software and hardware that ran an evaluation.

#include "support/json.h"

namespace kg::service {

/// Returns "sha256:" and a digest of the service's executable, libraries and Python files. Computed on the first call.
[[nodiscard]] const std::string& get_evaluator_build();

/// `environment` is a worker's environment record, or null if the evaluation has not started.
[[nodiscard]] Json make_provenance(const Json& environment);

/// Returns a digest of the fields of `environment` that affect verdicts or times and are stable between runs.
[[nodiscard]] std::string compute_environment_digest(const Json& environment);

[[nodiscard]] Json make_version_reply();

}  // namespace kg::service
