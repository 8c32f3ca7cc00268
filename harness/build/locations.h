#pragma once

#include <filesystem>

namespace kg {

/// Returns the directory of libkernelgate_driver.so. It is `lib/`, beside `bin/`, in the build tree, an install and the
/// wheel.
[[nodiscard]] std::filesystem::path get_library_directory();

}  // namespace kg
