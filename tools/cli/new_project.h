#pragma once

#include <filesystem>

namespace kg {

/// Writes a small suite project, named after the last component of `directory`, and prints how to build and run it.
/// Throws UsageError if `directory` is not empty, or if its name is not a valid CMake target name.
void create_project(const std::filesystem::path& directory);

}  // namespace kg
