#pragma once

#include <filesystem>
#include <functional>
#include <ostream>
#include <string>

namespace kg {

inline constexpr std::size_t max_input_file_bytes = std::size_t{16} << 20U;

/// Reads a whole file or pipe. Throws UsageError if it cannot be read or holds more than `limit` bytes.
[[nodiscard]] std::string read_file(const std::filesystem::path& path, std::size_t limit = max_input_file_bytes);

/// Writes under a temporary name, then renames, so that a failure leaves an existing file intact. Throws UsageError.
void write_file(const std::filesystem::path& path, const std::function<void(std::ostream&)>& write);

}  // namespace kg
