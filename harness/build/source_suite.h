#pragma once

#include <filesystem>

namespace kg {

/// Compiles a `.cpp` or `.cu` file into a loadable suite, or finds it in the cache, and returns the path of the `.so`.
/// Throws CompileError with the compiler's message, or UsageError if the file or the compiler is missing.
[[nodiscard]] std::filesystem::path build_source_suite(const std::filesystem::path& source);

}  // namespace kg
