#pragma once
// The files in which workers store activities for the trace export. The format is not portable between machines.

#include "profilers/trace/activity.h"

#include <filesystem>
#include <fstream>
#include <optional>
#include <unordered_set>
#include <vector>

namespace kg {

inline constexpr std::uint32_t capture_version = 1;
inline constexpr std::string_view capture_extension = ".kgcapture";

/// Writes one capture, which appears in `directory` only after `commit_file`. Throws HarnessError.
class CaptureWriter {
 public:
  /// `device` is a JSON object for the trace's `deviceProperties`, or "" on a CPU.
  CaptureWriter(const std::filesystem::path& directory, const std::string& device);
  ~CaptureWriter();
  CaptureWriter(const CaptureWriter&) = delete;
  CaptureWriter& operator=(const CaptureWriter&) = delete;

  /// `Activity::call` must be unique within the whole capture.
  void add_activities(const Activities& activities);
  void commit_file();

 private:
  void write_chunk(const Activities::const_iterator& first, const Activities::const_iterator& last);

  std::filesystem::path path_, temporary_;
  std::ofstream file_;
  std::unordered_set<std::uint32_t> written_names_;
};

/// Throws UsageError on a file that is corrupt or has another version.
class CaptureReader {
 public:
  explicit CaptureReader(std::filesystem::path path);

  struct Chunk {
    std::vector<std::pair<std::uint32_t, std::string>> new_names;
    std::vector<Activity> activities;
  };
  /// Empty at the end.
  [[nodiscard]] std::optional<Chunk> read_chunk();

  [[nodiscard]] std::uint64_t get_start_ns() const { return started_ns_; }
  [[nodiscard]] std::uint32_t get_process_id() const { return process_; }
  [[nodiscard]] const std::string& get_device_json() const { return device_; }

 private:
  void read_bytes(void* target, std::size_t bytes);
  std::uint32_t read_count(std::size_t limit);
  std::string read_text();
  [[noreturn]] void throw_read_error(const std::string& reason) const;

  std::filesystem::path path_;
  std::ifstream file_;
  std::uint64_t started_ns_ = 0;
  std::uint32_t process_ = 0;
  std::string device_;
  std::unordered_set<std::uint32_t> known_names_;
};

}  // namespace kg
