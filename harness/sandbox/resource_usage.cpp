#include "harness/sandbox/resource_usage.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>

namespace kg {
namespace {

namespace fs = std::filesystem;

/// Ignores errors, because a process may terminate while its entries are listed.
template <typename Visit>
void for_each_directory_entry(const fs::path& directory, Visit visit) {
  std::error_code error;
  for (fs::directory_iterator entry(directory, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    visit(entry->path());
  }
}

std::uint64_t read_mapped_bytes(const fs::path& thread) {
  std::uint64_t kibibytes = 0;
  std::ifstream status(thread / "status");
  for (std::string line; std::getline(status, line);) {
    for (const std::string_view key : {"RssAnon:", "RssShmem:", "VmSwap:", "VmPTE:"}) {
      if (line.starts_with(key)) kibibytes += std::strtoull(&line[key.size()], nullptr, 10);
    }
  }
  return kibibytes * 1024;
}

/// memfd_create's files hold memory without being mapped, and outside the scratch directory.
std::uint64_t read_memfd_bytes(const fs::path& thread, std::set<ino_t>& counted_inodes) {
  std::uint64_t bytes = 0;
  for_each_directory_entry(thread / "fd", [&](const fs::path& descriptor) {
    std::error_code error;
    struct stat file{};
    if (fs::read_symlink(descriptor, error).native().starts_with("/memfd:") && stat(descriptor.c_str(), &file) == 0 &&
        counted_inodes.insert(file.st_ino).second) {
      bytes += file.st_blocks * S_BLKSIZE;
    }
  });
  return bytes;
}

void add_process_usage(ResourceUsage& usage, const fs::path& process, std::set<ino_t>& counted_inodes) {
  std::uint64_t bytes = 0;
  for_each_directory_entry(process / "task", [&](const fs::path& thread) {
    ++usage.task_count;
    // A main thread that has exited reports no memory, even if other threads are still running.
    if (bytes == 0) bytes = read_mapped_bytes(thread) + read_memfd_bytes(thread, counted_inodes);
  });
  usage.memory_bytes += bytes;
}

}  // namespace

ResourceUsage read_process_usage(pid_t process) {
  ResourceUsage usage;
  std::set<ino_t> counted_inodes;
  add_process_usage(usage, "/proc/" + std::to_string(process), counted_inodes);
  return usage;
}

ResourceUsage read_namespace_usage() {
  ResourceUsage usage;
  std::set<ino_t> counted_inodes;
  for_each_directory_entry("/proc", [&](const fs::path& entry) {
    const long process = std::strtol(entry.filename().c_str(), nullptr, 10);
    if (process > 0 && process != getpid()) add_process_usage(usage, entry, counted_inodes);
  });
  return usage;
}

}  // namespace kg
