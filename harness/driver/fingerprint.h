#pragma once
// The inputs of a run that must be unchanged for `--resume` to reuse its rows.

#include "harness/plan/plan.h"
#include "harness/pool/suite_sources.h"

#include <expected>

namespace kg {

struct Fingerprint {
  using FileHashes = std::map<std::string, std::string>;

  std::string version = KG_VERSION;
  std::string jobs;  ///< A hash of the plans and the options.
  std::string device;
  FileHashes sources;       ///< A hash of the contents of each suite and problem file.
  FileHashes dependencies;  ///< A hash of each Python file near those; the size and mtime of each loaded library.

  void add_plan(const Plan& plan);
  void add_options(const Json& options);
  /// Requires that `build_suites` has run on `code`.
  void add_code(const SuiteSources& code, const std::vector<std::string>& libraries);

  using described = void;
  static void visit_fields(auto& self, auto&& field) {
    field("version", self.version);
    field("jobs", self.jobs);
    field("device", self.device);
    field("sources", self.sources);
    field("dependencies", self.dependencies);
  }
};

/// Fails with the first difference, such as "the kernels changed (libfused.so)".
[[nodiscard]] std::expected<void, std::string> check_fingerprint(const Fingerprint& saved, const Fingerprint& current);

}  // namespace kg
