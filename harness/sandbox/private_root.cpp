#include "harness/sandbox/private_root.h"

#include "support/system.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <format>
#include <fstream>
#include <map>

namespace kg {
namespace {

namespace fs = std::filesystem;

constexpr std::array system_paths{
    "/usr", "/bin", "/sbin", "/lib", "/lib64", "/sys", "/etc/alternatives", "/etc/ld.so.cache", "/etc/os-release"};
constexpr std::array standard_devices{"null", "zero", "full", "random", "urandom"};

enum class Visibility : std::uint8_t { visible, hidden };

/// Paths are canonical, and sorted so that a directory precedes its contents.
struct MountLayout {
  std::map<fs::path, Visibility> mounts;
  std::map<fs::path, fs::path> links;

  void expose_path(const fs::path& path) {
    std::error_code missing;
    const fs::path real = fs::canonical(path, missing);
    if (missing || real == "/" || real == scratch_directory) return;
    mounts.emplace(real, Visibility::visible);
    fs::path resolved_prefix;
    for (const fs::path& part : path) {
      const fs::path next = resolved_prefix / part;
      resolved_prefix = fs::canonical(next);
      if (fs::is_symlink(next)) links[next] = resolved_prefix;
    }
  }

  void hide_path(const fs::path& path) {
    // A mount on a file would vanish when the file is next replaced.
    const fs::path real = fs::weakly_canonical(path);
    const fs::path directory = fs::is_directory(real) ? real : real.parent_path();
    if (mounts.emplace(directory, Visibility::hidden).first->second == Visibility::visible) {
      throw HarnessError(
          std::format("submitted code must read {}, so keep the store and the tokens elsewhere", directory.string()));
    }
  }

  [[nodiscard]] Visibility get_parent_visibility(fs::path path) const {
    while (path.has_relative_path()) {
      path = path.parent_path();
      if (const auto found = mounts.find(path); found != mounts.end()) return found->second;
    }
    return Visibility::hidden;
  }
};

// While the new root is built, it and the old root are mounted at /new and /old of a temporary root.
fs::path resolve_in_old_root(const fs::path& path) { return "/old" / path.relative_path(); }
fs::path resolve_in_new_root(const fs::path& path) { return "/new" / path.relative_path(); }

void mount_filesystem(const char* type, const fs::path& directory, const std::string& options = "mode=755") {
  fs::create_directories(directory);
  check_system_call(mount(type, directory.c_str(), type, MS_NOSUID | MS_NODEV, options.c_str()),
                    std::format("mount {}", type));
}

void bind_mount(const fs::path& source, const fs::path& target) {
  fs::create_directories(fs::is_directory(source) ? target : target.parent_path());
  if (!fs::exists(target)) std::ofstream{target}.close();
  check_system_call(mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr),
                    std::format("mount {}", target.string()));
}

void make_read_only(const fs::path& path, bool is_recursive) {
  // The kernel's `struct mount_attr`, whose header clashes with <sys/mount.h> in some C libraries.
  const std::array<std::uint64_t, 4> attributes{MS_RDONLY | MS_NOSUID | MS_NODEV};
  constexpr unsigned recursive = 0x8000;
  check_system_call(syscall(SYS_mount_setattr, AT_FDCWD, path.c_str(), is_recursive ? recursive : 0, attributes.data(),
                            sizeof attributes),
                    "mount_setattr, which needs Linux 5.12");
}

void mount_devices() {
  for (const char* name : standard_devices)
    bind_mount(resolve_in_old_root("/dev") / name, resolve_in_new_root("/dev") / name);
  for (const fs::path& device : fs::directory_iterator(resolve_in_old_root("/dev"))) {
    if (device.filename().string().starts_with("nvidia"))
      bind_mount(device, resolve_in_new_root("/dev") / device.filename());
  }
  fs::create_symlink(scratch_directory, resolve_in_new_root("/dev/shm"));
  fs::create_symlink("/proc/self/fd", resolve_in_new_root("/dev/fd"));
  int descriptor = 0;
  for (const char* name : {"stdin", "stdout", "stderr"}) {
    fs::create_symlink(std::format("/proc/self/fd/{}", descriptor++), resolve_in_new_root("/dev") / name);
  }
}

void mount_proc() {
  // It stays writable, since CUDA names its threads there.
  mount_filesystem("proc", resolve_in_new_root("/proc"), "");
  for (const char* name : {"sys", "sysrq-trigger", "irq", "bus", "fs", "driver"}) {
    const fs::path settings = resolve_in_new_root("/proc") / name;
    if (!fs::exists(settings)) continue;
    bind_mount(settings, settings);
    make_read_only(settings, true);
  }
}

void mount_layout(const MountLayout& layout) {
  for (const auto& [path, visibility] : layout.mounts) {
    if (visibility == layout.get_parent_visibility(path)) continue;
    if (visibility == Visibility::visible) {
      bind_mount(resolve_in_old_root(path), resolve_in_new_root(path));
      make_read_only(resolve_in_new_root(path), true);
    } else if (fs::exists(resolve_in_new_root(path))) {
      mount_filesystem("tmpfs", resolve_in_new_root(path), "mode=755,size=4k,nr_inodes=1k");
    }
  }
  for (const auto& [link, target] : layout.links) {
    if (fs::is_symlink(resolve_in_new_root(link))) continue;
    fs::create_directories(resolve_in_new_root(link).parent_path());
    fs::create_symlink(target, resolve_in_new_root(link));
  }
}

void change_root(const char* root, const char* old_root) {
  check_system_call(syscall(SYS_pivot_root, root, old_root), "pivot_root");
}

}  // namespace

void enter_private_root(const SandboxSettings& settings) {
  MountLayout layout;
  for (const char* path : system_paths) layout.expose_path(path);
  for (const std::string& path : settings.readable_paths) layout.expose_path(path);
  for (const std::string& path : settings.hidden_paths) layout.hide_path(path);

  umask(022);
  check_system_call(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "mount --make-rprivate");
  mount_filesystem("tmpfs", "/tmp");
  fs::create_directory("/tmp/old");
  change_root("/tmp", "/tmp/old");
  fs::current_path("/");

  mount_filesystem("tmpfs", "/new");
  mount_filesystem("tmpfs", resolve_in_new_root(scratch_directory),
                   std::format("mode=1777,nr_inodes=64k,size={}", settings.limits.scratch_bytes));
  mount_devices();
  mount_proc();
  mount_layout(layout);
  make_read_only("/new", false);

  fs::current_path("/new");
  change_root(".", ".");
  check_system_call(umount2(".", MNT_DETACH), "unmount the old root");
  fs::current_path(scratch_directory);
}

}  // namespace kg
