#pragma once
// One attempt at an evaluation: runs its checks as jobs on a sandboxed worker.

#include "harness/sandbox/sandbox_client.h"
#include "tools/service/queue.h"
#include "tools/service/settings.h"

namespace kg::service {

/// The attempt failed, but the worker is usable and a retry may succeed. `code` is the check's error if all fail.
struct AttemptLost : std::runtime_error {
  AttemptLost(std::string code, const std::string& cause) : std::runtime_error(cause), code(std::move(code)) {}
  std::string code;
};

/// The files that `kernelgate.problems.submitted` reads, by name.
[[nodiscard]] std::map<std::string, std::string> make_problem_files(const Problem& problem);

/// Whether `error` is a SandboxExitError for a SIGKILL that the sandbox did not send.
[[nodiscard]] bool is_external_kill(const ProblemError& error);

struct AttemptContext {
  const Settings& settings;
  Store& store;
  Queue& queue;
  SandboxClient& sandbox;
  bool is_on_gpu;
};

/// Reports the result of each check to the queue, and then finishes the evaluation. Throws AttemptLost, Interrupted,
/// or HarnessError if the worker is lost.
void run_attempt(const AttemptContext& context, const Evaluation& evaluation, const EvaluationInput& input);

}  // namespace kg::service
