#pragma once
// The directory that contains the database and the tokens.

#include "support/system.h"

#include <cstdint>
#include <filesystem>

namespace kg::service {

/// Creates the directory `given`, or the user's default if it is empty, and returns its canonical path. Throws
/// UsageError.
[[nodiscard]] std::filesystem::path open_state_directory(const std::string& given);

/// An exclusive lock, released by the destructor or when the process terminates for any reason.
class FileLock {
 public:
  enum Mode : std::uint8_t { blocking, non_blocking };

  /// Throws UsageError.
  FileLock(const std::filesystem::path& file, Mode mode);

 private:
  Descriptor file_;
};

}  // namespace kg::service
