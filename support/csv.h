#pragma once

#include <string>

namespace kg {

/// Quotes `text` as a CSV field if necessary. Text that a spreadsheet would parse as a formula gets a leading
/// apostrophe.
[[nodiscard]] inline std::string escape_csv_field(std::string text) {
  if (const std::size_t first = text.find_first_not_of(" \t\r\n");
      first != std::string::npos && first == text.find_first_of("=+-@")) {
    text.insert(0, "'");
  }
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char character : text) quoted.append(character == '"' ? 2 : 1, character);
  return quoted + '"';
}

}  // namespace kg
