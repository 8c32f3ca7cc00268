#pragma once
// Classifies the exceptions that torch and user code throw.

#include <exception>
#include <string>

namespace kg {

/// The message of `error` without torch's C++ backtrace.
[[nodiscard]] std::string get_error_message(const std::exception& error);

[[nodiscard]] bool is_out_of_memory(const std::exception& error);

/// Call from a catch block. Throws a ProblemError whose message is `context` followed by that of the current exception.
/// Interrupted, ProblemError, Unsupported and out-of-memory errors are rethrown unchanged.
[[noreturn]] void rethrow_as_problem(const std::string& context);

}  // namespace kg
