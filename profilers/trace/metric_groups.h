#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kg {

/// pipes, arithmetic, dram, l1, shared, l2 and stalls.
[[nodiscard]] std::vector<std::string> get_metric_group_names();

/// The canonical name of a group, given that name or an alias such as "PipeUtilization" or "conflicts", in any case.
[[nodiscard]] std::optional<std::string> parse_metric_group(std::string_view text);

/// The hardware counters of these groups (all groups if empty), and those that every deep profile reads.
/// Throws UsageError on an unknown group.
[[nodiscard]] std::vector<std::string> get_group_metrics(const std::vector<std::string>& names, bool per_core);

}  // namespace kg
