#pragma once
// The paths and resources that a confined worker may use.

#include "support/json.h"

#include <cstdint>
#include <vector>

namespace kg {

/// Each limit applies to the sum over all processes of one evaluation.
struct SandboxLimits {
  std::uint64_t memory_bytes = std::uint64_t{16} << 30U;  ///< Resident memory. CUDA needs unlimited addresses.
  std::uint64_t scratch_bytes = std::uint64_t{2} << 30U;  ///< All files, which are held in a tmpfs.
  std::uint64_t output_bytes = std::uint64_t{16} << 20U;  ///< Standard output and error.
  std::uint64_t max_tasks = 1024;                         ///< Processes and threads.

  using described = void;
  static void visit_fields(auto& self, auto&& field) {
    field("memory_bytes", self.memory_bytes);
    field("scratch_bytes", self.scratch_bytes);
    field("output_bytes", self.output_bytes);
    field("tasks", self.max_tasks);
  }
};

struct SandboxSettings {
  bool confined = true;  ///< If false, each evaluation still gets a new process, a clean environment and limits.
  SandboxLimits limits;
  int spare_count = 2;  ///< The number of warm, unused processes.
  /// Absolute paths that may be read, besides the system's programs, Python and the libraries that it loads.
  std::vector<std::string> readable_paths;
  /// Absolute paths that are hidden even inside a readable directory: the store's directory and the tokens.
  std::vector<std::string> hidden_paths;

  using described = void;
  static void visit_fields(auto& self, auto&& field) {
    field("confined", self.confined);
    field("limits", self.limits);
    field("spares", self.spare_count);
    field("readable", self.readable_paths);
    field("hidden", self.hidden_paths);
  }
};

}  // namespace kg
