#pragma once

#include <string>
#include <vector>

namespace kg::python {

/// Formats a left-aligned table for a terminal, without colours. A column that is empty in every row is omitted.
[[nodiscard]] std::string format_table(const std::vector<std::string>& titles,
                                       const std::vector<std::vector<std::string>>& rows);

}  // namespace kg::python
