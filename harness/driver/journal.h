#pragma once
// An append-only file of a run's rows, saved as they finish, with one JSON object per line:
//
//   {"journal":1,"run":Fingerprint}
//   {"build":0,"job":12,"pass":0,"row":Row}     `build` is 1 for the baseline suite
//   {"exit":0}                                  the run is complete, and its reports are written
//
// Every prefix of complete lines is a valid state of the run, so it can resume before an incomplete or damaged line.

#include "harness/driver/fingerprint.h"
#include "harness/driver/result_collector.h"
#include "support/system.h"

#include <chrono>
#include <functional>
#include <span>

namespace kg {

inline constexpr int journal_format = 1;

class Journal {
 public:
  using NoticeCallback = std::function<void(const std::string&)>;

  /// Opens or creates the file, and locks it against other runs. Throws UsageError.
  Journal(std::filesystem::path path, NoticeCallback on_notice);

  /// Truncates the file, after copying it if it holds the rows of an unfinished run. Throws UsageError.
  void start_run(const Fingerprint& run);

  /// Adds the saved rows to `collectors`, which is indexed by build. Returns false if there is no run to resume.
  /// Throws UsageError if the file holds unfinished rows with another fingerprint or format.
  [[nodiscard]] bool resume_run(const Fingerprint& run, std::span<ResultCollector* const> collectors);

  /// After a write error, such as a full disk, this sends one notice and saves nothing more.
  void append_row(std::size_t build, std::size_t job, int pass, const Row& row);

  void finish_run(int exit_code);

  /// Set if the run that was resumed had finished.
  [[nodiscard]] std::optional<int> get_saved_exit_code() const { return saved_exit_code_; }

 private:
  [[nodiscard]] bool has_unfinished_rows() const;
  /// Returns 0 or an errno. On failure, removes the incomplete line.
  [[nodiscard]] int write_entry(const Json& entry);
  void save_entry(const Json& entry);
  void truncate_file(std::size_t size);

  std::filesystem::path path_;
  NoticeCallback on_notice_;
  Descriptor file_;
  std::size_t size_ = 0;
  bool has_write_failed_ = false;
  std::optional<int> saved_exit_code_;
  std::chrono::steady_clock::time_point last_sync_time_ = std::chrono::steady_clock::now();
};

}  // namespace kg
