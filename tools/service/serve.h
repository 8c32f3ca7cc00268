#pragma once

#include "tools/service/settings.h"

namespace kg::service {

/// Runs until SIGINT or SIGTERM, then exits with code 0. Throws UsageError if the state directory or the port is
/// unavailable.
[[noreturn]] void run_server(const Settings& settings);

/// Prints "export NAME=value", quoted for a POSIX shell.
void print_export(const std::string& name, const std::string& value);

}  // namespace kg::service
