#include "tools/cli/new_project.h"

#include "harness/build/locations.h"
#include "support/error.h"
#include "support/files.h"
#include "support/formatting.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <format>
#include <iostream>

namespace kg {
namespace {

namespace fs = std::filesystem;

std::string replace_all(std::string text, std::string_view old, std::string_view replacement) {
  for (std::size_t at = text.find(old); at != std::string::npos; at = text.find(old, at + replacement.size())) {
    text.replace(at, old.size(), replacement);
  }
  return text;
}

std::string get_project_name(const fs::path& directory) {
  const fs::path path = fs::absolute(directory).lexically_normal();
  std::string name = (path.has_filename() ? path : path.parent_path()).filename();
  const auto is_name_character = [](unsigned char character) {
    return std::isalnum(character) != 0 || character == '_' || character == '-';
  };
  if (name.empty() || name.front() == '-' || !std::ranges::all_of(name, is_name_character)) {
    throw UsageError(
        std::format("'{}' cannot name a project: use letters, digits, '_' and '-', as in my_kernels", name));
  }
  constexpr std::array reserved{"all",     "clean",      "edit_cache",    "help", "install",
                                "package", "preinstall", "rebuild_cache", "test"};
  if (std::ranges::find(reserved, name) != reserved.end()) {
    throw UsageError(std::format("CMake reserves the target name '{}': try {}_kernels", name, name));
  }
  return name;
}

}  // namespace

void create_project(const fs::path& directory) {
  if (directory.empty()) throw UsageError("a project needs a name, such as my_kernels");
  const std::string name = get_project_name(directory);
  if (fs::exists(directory) && !(fs::is_directory(directory) && fs::is_empty(directory))) {
    throw UsageError(std::format("{} already exists, and is not an empty directory", directory.string()));
  }
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) throw UsageError(std::format("cannot create {}: {}", directory.string(), error.message()));

  const fs::path lib = get_library_directory();
  for (const fs::path& file : fs::directory_iterator(lib.parent_path() / "share/kernelgate/template")) {
    const std::string text = replace_all(read_file(file), "@NAME@", name);
    write_file(directory / file.filename(), [&](std::ostream& out) { out << text; });
  }
  std::cout << "Wrote " << directory.string() << ". To build and run it:\n\n"
            << "  cd " << quote_shell_word(directory) << '\n'
            << "  cmake -B build -Dkernelgate_DIR=" << quote_shell_word(lib / "cmake/kernelgate") << '\n'
            << "  cmake --build build --parallel\n"
            << "  build/bin/" << name << " config.yaml\n";
}

}  // namespace kg
