#pragma once
// Declares the commands, their options and their help texts.

#include "tools/cli/arguments.h"

namespace CLI {
class App;
}

namespace kg {

/// Adds a subcommand for each command. Parsing `app` then stores the values in `arguments`, which must outlive it.
void add_commands(CLI::App& app, Arguments& arguments);

}  // namespace kg
