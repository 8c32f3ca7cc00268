#pragma once
// The working files of a run in `--out`: its journal and the workers' profile captures.

#include "harness/driver/journal.h"
#include "tools/cli/session.h"

namespace kg {

/// Creates `out` if necessary. Throws UsageError if it is not writable.
void create_output_directory(const std::filesystem::path& out);

class OutputDirectory {
 public:
  /// Locks the journal against other runs, and sets the capture directory of each profiled job in `plan`.
  OutputDirectory(const Arguments& arguments, Session& session, Plan& plan);

  /// With `--resume`, loads the saved rows into `collectors`. Otherwise starts a new journal.
  void begin_run(std::span<ResultCollector* const> collectors, const Json& environment);

  /// Marks the journal as complete and deletes the captures. Call it after the reports are written.
  void finish_run(ExitCode code);

  [[nodiscard]] Journal& get_journal() { return journal_; }
  [[nodiscard]] const std::filesystem::path& get_capture_directory() const { return capture_directory_; }

 private:
  const Arguments& arguments_;
  Session& session_;
  std::filesystem::path capture_directory_;
  bool has_profiles_ = false;
  Journal journal_;
};

}  // namespace kg
