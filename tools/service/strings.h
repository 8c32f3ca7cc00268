#pragma once
// Validation and truncation of strings that callers send or receive.

#include "support/json.h"

#include <string_view>

namespace kg::service {

/// Returns the first line of `text`, with control characters escaped, truncated to `max_bytes`.
[[nodiscard]] std::string clip_first_line(const std::string& text, std::size_t max_bytes);

/// True if `text` has 1 to `max_length` characters, each a letter, a digit or one of ._:-
[[nodiscard]] bool is_valid_name(std::string_view text, std::size_t max_length);

/// True if `text` has 1 to `max_length` characters, each in the ASCII range 33 to 126.
[[nodiscard]] bool is_visible_ascii(std::string_view text, std::size_t max_length);

[[nodiscard]] inline Json to_nullable_string(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace kg::service
