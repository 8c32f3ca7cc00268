#pragma once

#include <stdexcept>
#include <string>

namespace kg {

/// A mistake in the user's command line, config or registrations: exit 2, before any kernel runs.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The problem is at fault, not a kernel: `invalid_problem`.
struct ProblemError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// kernelgate or the machine is at fault: `harness_error`.
struct HarnessError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A kernel could not be built, at load time or by a JIT at its first call: `compile_error`.
struct CompileError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The user asked to stop. No stage turns this into a verdict.
struct Interrupted : std::runtime_error {
  Interrupted() : std::runtime_error("interrupted") {}
};

}  // namespace kg
