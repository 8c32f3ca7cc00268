#include "harness/build/torch_installation.h"

#include "build_config.h"
#include "harness/build/locations.h"
#include "support/error.h"
#include "support/files.h"
#include "support/system.h"

#include <format>

namespace kg {
namespace {

namespace fs = std::filesystem;

std::string read_torch_version(const fs::path& torch_directory) {
  constexpr std::string_view prefix = "set(PACKAGE_VERSION \"";
  const std::string text = read_file(torch_directory / "share/cmake/Torch/TorchConfigVersion.cmake");
  const std::size_t start = text.find(prefix) + prefix.size();
  return text.substr(start, text.find_first_not_of("0123456789.", start) - start);
}

std::string format_rebuild_advice() {
  const fs::path prefix = get_library_directory().parent_path();
  if (fs::exists(prefix / "CMakeCache.txt")) return std::format("run `cmake --build {}`", prefix.string());
  if (fs::exists(prefix / "__init__.py")) {
    return "run `pip install --force-reinstall --no-deps --no-cache-dir .` in kernelgate's checkout, then rebuild the "
           "suite";
  }
  return std::format("run `cmake --build build && cmake --install build --prefix {}` in kernelgate's checkout",
                     prefix.string());
}

}  // namespace

std::optional<fs::path> find_torch_directory() {
  const fs::path sibling = get_library_directory().parent_path().parent_path() / "torch";
  for (const fs::path& directory :
       {fs::path(build_config::torch_directory), fs::path(get_environment_variable("KERNELGATE_TORCH")), sibling}) {
    if (fs::exists(directory / "share/cmake/Torch")) return directory;
  }
  return std::nullopt;
}

void require_matching_torch() {
  const std::optional<fs::path> directory = find_torch_directory();
  if (!directory) return;
  if (const std::string version = read_torch_version(*directory); version != build_config::torch_version) {
    throw UsageError(std::format("this kernelgate was built for torch {}, but {} is torch {}: {}",
                                 build_config::torch_version, directory->string(), version, format_rebuild_advice()));
  }
}

}  // namespace kg
