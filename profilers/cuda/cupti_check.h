#pragma once

#include "support/error.h"

#include <cupti_result.h>

#include <format>
#include <string_view>

namespace kg {

inline constexpr std::string_view use_events_hint = "use `--method event` to time without CUPTI";

inline void check_cupti(CUptiResult result, const char* call, std::string_view hint = "") {
  if (result == CUPTI_SUCCESS) return;
  const char* name = "an unknown CUPTI error";
  (void)cuptiGetResultString(result, &name);
  throw HarnessError(std::format("{}: {}{}{}", call, name, hint.empty() ? "" : "; ", hint));
}

}  // namespace kg
