#include "tools/service/state_directory.h"

#include "support/error.h"

#include <fcntl.h>

#include <cstring>
#include <format>

namespace kg::service {

namespace fs = std::filesystem;

fs::path open_state_directory(const std::string& given) {
  fs::path directory = given;
  if (directory.empty()) {
    const char* xdg_state_home = std::getenv("XDG_STATE_HOME");
    const char* home = std::getenv("HOME");
    const bool has_xdg_state_home = xdg_state_home != nullptr && *xdg_state_home != '\0';
    if (!has_xdg_state_home && home == nullptr) throw UsageError("HOME is not set; specify a directory with --state");
    directory = (has_xdg_state_home ? fs::path(xdg_state_home) : fs::path(home) / ".local/state") / "kernelgate";
  }
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) throw UsageError(std::format("cannot create {}: {}", directory.string(), error.message()));
  return fs::canonical(directory);
}

FileLock::FileLock(const fs::path& file, Mode mode) : file_(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
  if (file_.get() < 0) throw UsageError(std::format("cannot open {}: {}", file.string(), std::strerror(errno)));
  // Unlike a flock lock, an fcntl lock is not inherited by forked children, which could outlive a killed server.
  struct flock whole_file_lock{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (fcntl(file_.get(), mode == blocking ? F_SETLKW : F_SETLK, &whole_file_lock) != 0) {
    throw UsageError(
        std::format("another server is using {}; specify a directory with --state", file.parent_path().string()));
  }
}

}  // namespace kg::service
