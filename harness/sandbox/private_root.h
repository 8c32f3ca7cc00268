#pragma once
// The file system of a confined process.

#include "harness/sandbox/settings.h"

namespace kg {

inline constexpr const char* scratch_directory = "/tmp";

/// Switches to a root that holds only the readable paths, a few devices, a new /proc and an empty scratch directory.
/// Call it in pid 1 of new mount and pid namespaces. Throws HarnessError.
void enter_private_root(const SandboxSettings& settings);

}  // namespace kg
