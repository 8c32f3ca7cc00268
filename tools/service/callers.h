#pragma once
// The callers of the service: the capability file, and each caller's token file.

#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace kg::service {

struct Caller {
  std::string id;
  std::string caller_class;  ///< "trial", "observer" or "trusted".
  std::vector<std::string> scopes;

  [[nodiscard]] bool has_scope(const std::string& scope) const;
};

/// All methods except `find_by_token` throw UsageError.
class CallerRegistry {
 public:
  explicit CallerRegistry(std::filesystem::path state);

  /// Reloads the capability file if it changed. Finds no caller while the file is invalid or accessible to other users.
  /// Thread-safe.
  [[nodiscard]] std::optional<Caller> find_by_token(const std::string& token);

  [[nodiscard]] bool has_capability_file() const { return std::filesystem::exists(file_); }
  [[nodiscard]] std::vector<Caller> list_callers() const;
  void add_caller(const std::string& id, const std::string& caller_class);
  void revoke_caller(const std::string& id);
  /// Returns the file that a client passes as `--capability-file`.
  [[nodiscard]] std::filesystem::path get_token_path(const std::string& id) const;

 private:
  std::filesystem::path state_directory_, file_;
  std::mutex mutex_;
  std::optional<std::tuple<ino_t, std::time_t, long, off_t>> loaded_version_;
  std::map<std::string, Caller> by_digest_;
};

}  // namespace kg::service
