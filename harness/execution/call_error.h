#pragma once

#include <cstdint>
#include <exception>
#include <expected>
#include <optional>
#include <string>

namespace kg {

/// Identifies a kernel that an executor has built for one case.
enum class KernelId : std::uint32_t {};

enum class ErrorKind : std::uint8_t {
  unsupported,    ///< The kernel declines the case.
  out_of_memory,  ///< An allocation on the device or the host failed.
  compile_error,
  wrong_result,  ///< A fault that is detected without comparing values, such as an out-of-bounds write.
  invalid_problem,
  harness_error,
  exception,  ///< Any other exception, including a CUDA error.
};

/// The failure of an executor's operation, as plain values.
struct CallError {
  ErrorKind kind = ErrorKind::exception;
  std::string message;
  std::string failure_kind, tensor_name;  ///< For `wrong_result`: the `kind` and `tensor` of the row's `Failure`.
  /// For an operation on several kernels: the one whose code failed. Empty if the failure was outside their code.
  std::optional<KernelId> kernel_id;
};

template <typename T>
using CallOutcome = std::expected<T, CallError>;

/// What `CallOutcome::value()` throws.
using CallFailure = std::bad_expected_access<CallError>;

/// Classifies an exception. Rethrows Interrupted, which never becomes a verdict.
[[nodiscard]] CallError make_call_error(const std::exception_ptr& exception);

/// In a catch block: throws CallFailure with the current exception attributed to `kernel_id`.
[[noreturn]] void rethrow_as_kernel_failure(KernelId kernel_id);

}  // namespace kg
