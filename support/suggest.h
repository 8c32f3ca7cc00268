#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kg {

[[nodiscard]] std::string join_strings(const std::vector<std::string>& parts, std::string_view separator = ", ");

/// The element of `known` with the smallest edit distance to `unknown`, if it is close enough to be a misspelling.
[[nodiscard]] std::optional<std::string> find_nearest_name(std::string_view unknown,
                                                           const std::vector<std::string>& known);

/// A correction for an unknown name: "did you mean 'cols'?" or "expected one of: rows, cols".
[[nodiscard]] std::string suggest_name(std::string_view unknown, const std::vector<std::string>& known);

}  // namespace kg
