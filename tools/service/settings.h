#pragma once
// The server's command-line settings. docs/service.md describes each.

#include "harness/sandbox/settings.h"

#include <filesystem>

namespace kg::service {

struct Settings {
  std::filesystem::path state_directory;
  std::string host = "127.0.0.1";
  int port = 11907;

  std::string device = "auto";
  int slurm = 0;
  std::vector<std::string> labels;  ///< Labels that every worker must have.
  SandboxSettings sandbox;
  double timeout = 120;  ///< Seconds allowed for one call, import or build of submitted code.

  std::int64_t per_minute = 600, unfinished_per_caller = 128, unfinished_per_session = 64;
  double keep_days = 7, evidence_hours = 24;
  std::string cache_namespace;
};

}  // namespace kg::service
