#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace kg {

template <typename Named>
[[nodiscard]] std::vector<std::string> get_names(const std::vector<Named>& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const Named& item : items) names.push_back(item.name);
  return names;
}

[[nodiscard]] inline bool contains_name(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace kg
