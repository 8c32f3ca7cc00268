#pragma once

#include <filesystem>
#include <optional>

namespace kg {

/// Returns the directory with libtorch's `include/` and `lib/`: the one that kernelgate was configured with or, for a
/// wheel, the one that its launcher names in KERNELGATE_TORCH or that lies beside the package.
[[nodiscard]] std::optional<std::filesystem::path> find_torch_directory();

/// Throws UsageError, with the command that rebuilds kernelgate, if that directory holds another torch release than
/// kernelgate was compiled for. torch's C++ ABI changes with every release.
void require_matching_torch();

}  // namespace kg
