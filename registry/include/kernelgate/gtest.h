#pragma once
// A suite's gate as a GoogleTest assertion. Link kernelgate::driver.

#include <kernelgate/detail/program.h>

#include <gtest/gtest.h>

namespace kg {

/// Gates the cases of `config`, untimed, with the program that `kernelgate_add_suite` built. `options` are those of
/// `kernelgate run`. A failure message contains the program's output. A kernel that crashes or hangs fails only this
/// test.
[[nodiscard]] inline testing::AssertionResult passes_gate(const std::string& suite_program, const std::string& config,
                                                          const std::vector<std::string>& options = {}) {
  std::vector<std::string> command{suite_program, config, "--checks", "correctness"};
  command.insert(command.end(), options.begin(), options.end());
  const detail::ProgramResult finished = detail::run_program(command);
  return testing::AssertionResult(finished.exit_code == 0) << "exit " << finished.exit_code << "\n" << finished.output;
}

}  // namespace kg
