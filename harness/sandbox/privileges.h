#pragma once
// Restricts what a process may do. Both functions require a single-threaded process, and throw HarnessError.

#include <sys/types.h>

namespace kg {

/// Enters new mount, network, IPC and UTS namespaces. The next child is pid 1 of a new pid namespace.
void enter_namespaces();

/// Irreversibly drops all capabilities, restricts writes to the scratch directory, and blocks the system calls that
/// namespaces do not isolate. Root also switches to an unused uid that is derived from `uid_offset`.
void drop_privileges(pid_t uid_offset);

}  // namespace kg
