#pragma once
// Splits and truncates strings.

#include <string>
#include <string_view>
#include <vector>

namespace kg {

/// A trailing `separator` does not produce an empty last part.
[[nodiscard]] std::vector<std::string> split_text(const std::string& text, char separator);
[[nodiscard]] inline std::vector<std::string> split_lines(const std::string& text) { return split_text(text, '\n'); }
[[nodiscard]] inline std::string get_first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

/// Truncates `text` at a UTF-8 character boundary to at most `bytes` bytes, including the appended `ending`.
[[nodiscard]] std::string truncate_text(std::string text, std::size_t bytes, std::string_view ending = "...");

}  // namespace kg
