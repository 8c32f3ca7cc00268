#include "harness/build/toolchain.h"

#include "build_config.h"
#include "harness/build/locations.h"
#include "harness/build/torch_installation.h"
#include "support/error.h"
#include "support/system.h"
#include "support/text.h"

#include <kernelgate/detail/program.h>

#include <algorithm>
#include <format>
#include <iterator>
#include <set>

namespace kg {
namespace {

namespace fs = std::filesystem;
using Arguments = std::vector<std::string>;

Arguments split_arguments(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

void append_arguments(Arguments& arguments, const Arguments& suffix) {
  arguments.insert(arguments.end(), suffix.begin(), suffix.end());
}

/// Returns an empty path if none of `candidates` exists.
fs::path find_first_existing(const std::vector<fs::path>& candidates) {
  std::error_code ignored_error;
  const auto found =
      std::ranges::find_if(candidates, [&](const fs::path& path) { return fs::exists(path, ignored_error); });
  return found == candidates.end() ? fs::path() : *found;
}

fs::path find_on_path(const std::string& program) {
  std::vector<fs::path> candidates;
  for (const std::string& directory : split_text(get_environment_variable("PATH"), ':'))
    candidates.push_back(fs::path(directory) / program);
  return find_first_existing(candidates);
}

fs::path find_nvcc() {
  const std::string home = get_environment_variable("CUDA_HOME");
  return find_first_existing({get_environment_variable("CUDACXX"), home.empty() ? "" : home + "/bin/nvcc",
                              build_config::nvcc, find_on_path("nvcc"), "/usr/local/cuda/bin/nvcc"});
}

/// Targets each GPU of this machine, including its architecture-specific instructions (sm_90a).
Arguments get_architecture_flags() {
  std::set<int> architectures;
  if (const fs::path smi = find_on_path("nvidia-smi"); !smi.empty()) {
    std::istringstream lines(detail::run_program({smi, "--query-gpu=compute_cap", "--format=csv,noheader"}).output);
    char dot = 0;
    for (int major = 0, minor = 0; lines >> major >> dot >> minor;) architectures.insert(10 * major + minor);
  }
  if (architectures.empty()) return {"-arch=sm_80"};
  Arguments flags;
  for (const int number : architectures) {
    const std::string name = std::format("{}{}", number, number >= 90 ? "a" : "");
    flags.push_back(std::format("-gencode=arch=compute_{},code=sm_{}", name, name));
  }
  return flags;
}

Arguments get_cxx_command() { return split_arguments(get_environment_variable("CXX", "c++")); }

std::string read_compiler_version(Arguments compiler) {
  compiler.emplace_back("--version");
  return detail::run_program(compiler).output;
}

}  // namespace

std::string find_cuda_host_compiler(const fs::path& nvcc) {
  const fs::path script = get_library_directory() / "cmake/kernelgate/find_cuda_host_compiler.sh";
  const detail::ProgramResult result = detail::run_program({"sh", script, nvcc, get_cxx_command().back()});
  if (result.exit_code != 0) throw UsageError(result.output.substr(0, result.output.find_last_not_of('\n') + 1));
  return get_first_line(result.output);
}

Toolchain find_toolchain(const fs::path& source) {
  require_matching_torch();
  const fs::path lib = get_library_directory();
  const fs::path torch = find_torch_directory().value_or("");
  if (torch.empty()) throw UsageError("cannot find libtorch to compile against: set KERNELGATE_TORCH to its directory");
  const fs::path nvcc = find_nvcc();
  const fs::path toolkit = nvcc.empty() ? "" : fs::canonical(nvcc).parent_path().parent_path();
  const Arguments cxx = get_cxx_command();

  Toolchain toolchain{.link = cxx, .version = read_compiler_version(cxx)};
  Arguments user_flags;
  if (source.extension() == ".cu") {
    if (nvcc.empty()) throw UsageError(std::format("{} needs nvcc: put it on PATH, or set CUDA_HOME", source.string()));
    toolchain.version += read_compiler_version({nvcc});
    toolchain.compile = {nvcc,
                         "-Xcompiler=-fPIC,-fvisibility=hidden,-fopenmp",
                         "-lineinfo",
                         "--expt-relaxed-constexpr",
                         "--extended-lambda",
                         "--diag-suppress=445"};
    const std::string flags = get_environment_variable("KERNELGATE_NVCCFLAGS");
    if (!flags.contains("-arch") && !flags.contains("-gencode")) {
      append_arguments(toolchain.compile, get_architecture_flags());
    }
    if (!flags.contains("-ccbin") && !flags.contains("--compiler-bindir")) {
      append_arguments(toolchain.compile, {"-ccbin", find_cuda_host_compiler(nvcc)});
    }
    user_flags = split_arguments(flags);
  } else {
    toolchain.compile = cxx;
    append_arguments(toolchain.compile, {"-fPIC", "-fvisibility=hidden", "-fopenmp"});
    user_flags = split_arguments(get_environment_variable("KERNELGATE_CXXFLAGS"));
  }

  append_arguments(toolchain.compile, {"-std=c++20", "-O3", "-DNDEBUG"});
  for (const fs::path& directory :
       {lib.parent_path() / "include", torch / "include", torch / "include/torch/csrc/api/include",
        nvcc.empty() ? "" : toolkit / "include", fs::path(build_config::benchmark_include_directory)}) {
    // -isystem /usr/include would break the #include_next directives of libstdc++'s headers.
    if (!directory.empty() && directory != "/usr/include") append_arguments(toolchain.compile, {"-isystem", directory});
  }
  append_arguments(toolchain.compile, user_flags);

  append_arguments(toolchain.link, {"-shared", "-fopenmp", "-Wl,--no-undefined", "-Wl,--as-needed"});
  for (const fs::path& directory : {lib, torch / "lib", nvcc.empty() ? "" : toolkit / "lib64"}) {
    if (!directory.empty())
      append_arguments(toolchain.link, {"-L", directory, "-Xlinker", "-rpath", "-Xlinker", directory});
  }
  toolchain.libraries = split_arguments(get_environment_variable("KERNELGATE_LDFLAGS"));
  append_arguments(toolchain.libraries, {"-lkernelgate_core", "-lkernelgate_base", "-ltorch_cpu", "-lc10"});
  if (!nvcc.empty()) toolchain.libraries.emplace_back("-lcudart");
  for (const fs::path& library :
       {torch / "lib/libc10_cuda.so",
        find_first_existing({lib / build_config::benchmark_soname, build_config::benchmark_library})}) {
    if (fs::exists(library)) toolchain.libraries.push_back(library);
  }
  return toolchain;
}

}  // namespace kg
