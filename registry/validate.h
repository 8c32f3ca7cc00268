#pragma once
// Validates single registrations at start-up. Errors are UsageError with the file and line.

#include <kernelgate/definitions.h>

namespace kg {

/// Returns "file:line".
[[nodiscard]] std::string format_location(const Location& where);

[[noreturn]] void throw_registration_error(const OpDef& op, const std::string& message);
[[noreturn]] void throw_registration_error(const KernelDef& kernel, const std::string& message);

/// Adds the axes that shapes use without declaring them, and validates the op.
void complete_op(OpDef& op);

void check_kernel_matches_op(const KernelDef& kernel, const OpDef& op);

}  // namespace kg
