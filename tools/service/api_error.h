#pragma once
// The protocol's errors. ApiError becomes an HTTP error response, and CheckFailed becomes the error in one check's
// result slot.

#include "support/json.h"

#include <stdexcept>

namespace kg::service {

inline constexpr const char* schema_version = "2.1";

/// Returns {"code", "phase", "check", "retryable", "message"}. An empty `check` becomes null.
[[nodiscard]] Json make_error_object(const std::string& code, const std::string& phase, const std::string& check,
                                     const std::string& message);

struct ApiError : std::runtime_error {
  ApiError(int status, std::string code, std::string phase, const std::string& message)
      : std::runtime_error(message), status(status), code(std::move(code)), phase(std::move(phase)) {}
  int status;
  std::string code, phase;
};

[[nodiscard]] inline ApiError make_invalid_request_error(const std::string& message) {
  return {422, "INVALID_REQUEST", "request", message};
}
[[nodiscard]] inline ApiError make_body_too_large_error() {
  return {413, "LIMIT_EXCEEDED", "request", "the body is over the limit of 4 MiB"};
}
[[nodiscard]] inline ApiError make_not_found_error(const std::string& message) {
  return {404, "NOT_FOUND", "request", message};
}
[[nodiscard]] inline ApiError make_not_ready_error(const std::string& message) {
  return {503, "NOT_READY", "admission", message};
}

/// A check could not produce a result.
struct CheckFailed : std::runtime_error {
  CheckFailed(std::string code, const std::string& message) : std::runtime_error(message), code(std::move(code)) {}
  std::string code;
};

}  // namespace kg::service
