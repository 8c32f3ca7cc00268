#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kg {

/// The commands that build a loadable suite from one source file, without their input and output arguments.
struct Toolchain {
  std::vector<std::string> compile;
  std::vector<std::string> link;
  std::vector<std::string> libraries;  ///< Linker arguments that follow the object file.
  std::string version;                 ///< The compilers' `--version` output.
};

/// Returns a compiler that `nvcc` accepts as its host compiler. Throws UsageError, saying what to install, if none
/// does.
[[nodiscard]] std::string find_cuda_host_compiler(const std::filesystem::path& nvcc);

/// For a `.cpp` or `.cu` file. Throws UsageError if there is no compiler for it.
[[nodiscard]] Toolchain find_toolchain(const std::filesystem::path& source);

}  // namespace kg
