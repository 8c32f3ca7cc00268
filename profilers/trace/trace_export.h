#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

namespace kg {

enum class TraceFormat : std::uint8_t { json, json_gz, csv };

/// Takes "json", "json.gz" and "csv", or a file name that ends in one of them.
[[nodiscard]] std::optional<TraceFormat> parse_trace_format(std::string_view text);

/// Merges the captures in `capture_directory` into one Chrome trace or CSV file, holding one chunk in memory at
/// a time. Returns false, and writes nothing, if there are none. Throws UsageError.
bool export_trace(const std::filesystem::path& capture_directory, const std::filesystem::path& output,
                  TraceFormat format);

}  // namespace kg
