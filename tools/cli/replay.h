#pragma once
// The `replay` command, and the replay command lines in the rows of failed kernels.

#include "harness/report/render.h"
#include "tools/cli/arguments.h"

namespace kg {

/// Sets `replay` in each row of a failed kernel to a command line that repeats the failing call.
void add_replay_commands(const Arguments& arguments, const Plan& plan, Rows& rows);

[[nodiscard]] ExitCode execute_replay(const Arguments& arguments);

}  // namespace kg
