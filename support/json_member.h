#pragma once

#include "support/json.h"

#include <string_view>

namespace kg {

/// Null if there is no such member, or `object` is not one.
[[nodiscard]] inline const Json& get_member(const Json& object, std::string_view key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

}  // namespace kg
