#include "tools/service/api_error.h"

#include "tools/service/strings.h"

#include <set>

namespace kg::service {

Json make_error_object(const std::string& code, const std::string& phase, const std::string& check,
                       const std::string& message) {
  static const std::set<std::string> retryable{"RATE_LIMITED", "NOT_READY", "QUEUE_UNAVAILABLE",
                                               "EVALUATOR_EXECUTION_FAILED", "COMPILE_PRECHECK_UNAVAILABLE"};
  const std::string line = clip_first_line(message, 512);
  return {{"code", code},
          {"phase", phase},
          {"check", to_nullable_string(check)},
          {"retryable", retryable.contains(code)},
          {"message", line.empty() ? code : line}};
}

}  // namespace kg::service
