#pragma once

#include "tools/cli/arguments.h"

namespace kg {

[[nodiscard]] ExitCode execute_run(const Arguments& arguments);
[[nodiscard]] ExitCode execute_list(const Arguments& arguments);
[[nodiscard]] ExitCode execute_doctor(const Arguments& arguments);

/// Prints `results` to standard output, and returns their exit code.
ExitCode print_results(const Results& results, ReportFormat format);

void print_error(const std::exception& error);

}  // namespace kg
