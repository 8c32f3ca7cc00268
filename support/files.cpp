#include "support/files.h"

#include "support/error.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <format>
#include <fstream>

namespace kg {
namespace {

void write_in_place(const std::filesystem::path& path, const std::filesystem::path& display_path,
                    const std::function<void(std::ostream&)>& write) {
  std::ofstream file(path, std::ios::binary);
  if (file) write(file);
  file.close();
  if (!file) throw UsageError(std::format("{}: cannot write: {}", display_path.string(), std::strerror(errno)));
}

}  // namespace

std::string read_file(const std::filesystem::path& path, std::size_t limit) {
  const auto check_size = [&](std::size_t size) {
    if (size > limit) throw UsageError(std::format("{}: larger than the limit of {} MiB", path.string(), limit >> 20U));
  };
  std::error_code unknown;
  if (const std::size_t size = std::filesystem::file_size(path, unknown); !unknown) check_size(size);
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 65536> chunk{};
  while (file.read(chunk.data(), chunk.size()) || file.gcount() > 0) {
    text.append(chunk.data(), file.gcount());
    check_size(text.size());
  }
  if (!file.eof()) throw UsageError(std::format("{}: cannot read: {}", path.string(), std::strerror(errno)));
  return text;
}

void write_file(const std::filesystem::path& path, const std::function<void(std::ostream&)>& write) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  // Renaming would replace a device such as /dev/stdout rather than write to it.
  if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
    write_in_place(path, path, write);
    return;
  }
  const fs::path target = fs::is_symlink(path, ignored) ? fs::weakly_canonical(path) : path;
  const fs::path temporary = std::format("{}.{}.tmp", target.string(), getpid());
  try {
    write_in_place(temporary, path, write);
    std::error_code error;
    fs::rename(temporary, target, error);
    if (error) throw UsageError(std::format("{}: cannot write: {}", path.string(), error.message()));
  } catch (...) {
    fs::remove(temporary, ignored);
    throw;
  }
}

}  // namespace kg
