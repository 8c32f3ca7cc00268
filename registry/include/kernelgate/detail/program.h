#pragma once

#include <string>
#include <vector>

namespace kg::detail {

struct ProgramResult {
  int exit_code = 0;   ///< 128 + the signal, if one ended the program.
  std::string output;  ///< Standard output and standard error, as they came.
};

/// Runs a program from PATH to its end, without a shell. Throws std::runtime_error if it cannot start.
[[nodiscard]] ProgramResult run_program(const std::vector<std::string>& command);

}  // namespace kg::detail
