#pragma once

#include <sys/types.h>

#include <cstdint>

namespace kg {

struct ResourceUsage {
  std::uint64_t memory_bytes = 0;  ///< Resident or swapped, excluding file-backed pages.
  std::uint64_t task_count = 0;
};

/// Returns zeros for a process that has terminated.
[[nodiscard]] ResourceUsage read_process_usage(pid_t process);

/// The total of all processes in /proc except the caller.
[[nodiscard]] ResourceUsage read_namespace_usage();

}  // namespace kg
