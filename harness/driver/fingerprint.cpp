#include "harness/driver/fingerprint.h"

#include <array>
#include <format>
#include <fstream>

namespace kg {
namespace {

namespace fs = std::filesystem;

void update_hash(std::string& hash, std::string_view text) {
  hash = std::format("{:x}", std::hash<std::string>{}(std::format("{}:{}", hash, std::hash<std::string_view>{}(text))));
}

std::string hash_file_contents(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string hash;
  std::array<char, 65536> chunk{};
  while (file.read(chunk.data(), chunk.size()) || file.gcount() > 0) {
    update_hash(hash, {chunk.data(), static_cast<std::size_t>(file.gcount())});
  }
  return hash;
}

// A kernel may import a module lazily, on its first call, so a worker cannot list the modules in advance.
void add_importable_files(const fs::path& directory, Fingerprint::FileHashes& files) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory, ignored)) {
    if (entry.path().extension() == ".py" && entry.is_regular_file(ignored)) {
      if (!files.contains(entry.path())) files[entry.path()] = hash_file_contents(entry.path());
    } else if (!entry.is_symlink(ignored) && fs::exists(entry.path() / "__init__.py", ignored)) {
      add_importable_files(entry.path(), files);
    }
  }
}

std::string format_kernel_change(const std::string& file) { return "the kernels changed (" + file + ")"; }

}  // namespace

void Fingerprint::add_plan(const Plan& plan) {
  for (const auto& [job, timeout, min_speedup] : plan) {
    Json described = job;
    // Journals identify kernels by their display names.
    described["kernels"] = get_kernel_names(job);
    // This path is inside the output directory, which may have been moved.
    described["profiling"].erase("capture_directory");
    add_options({described, timeout.value_or(0), min_speedup.value_or(0)});
  }
}

void Fingerprint::add_options(const Json& options) { update_hash(jobs, dump_json(options)); }

void Fingerprint::add_code(const SuiteSources& code, const std::vector<std::string>& libraries) {
  const ProblemFiles& problem = code.problem;
  add_options({problem.dialect, problem.precision, problem.data_root});
  std::vector<fs::path> files = code.suites;
  files.insert(files.end(), {problem.definition, problem.workloads, problem.problem});
  files.insert(files.end(), problem.candidates.begin(), problem.candidates.end());
  if (code.in_this_executable) files.push_back(fs::read_symlink("/proc/self/exe"));
  std::erase(files, fs::path());

  std::error_code error;
  std::set<fs::path> hashed, directories;
  for (const fs::path& file : files) {
    // The key has an index, because two builds may have the same file name. It omits the directory, which for a
    // compiled source is named by a hash.
    sources[std::format("{}/{}", sources.size(), file.filename().string())] =
        fs::is_regular_file(file, error) ? hash_file_contents(file) : "";
    hashed.insert(fs::weakly_canonical(file, error));
    if (file.extension() == ".py") directories.insert(fs::weakly_canonical(fs::absolute(file).parent_path(), error));
  }
  for (const fs::path& directory : directories) add_importable_files(directory, dependencies);
  // Libraries are not hashed, because those of torch and CUDA total several GB.
  for (const std::string& library : libraries) {
    const fs::path path = fs::canonical(library, error);
    if (error || hashed.contains(path)) continue;
    dependencies[library] =
        std::format("{} {}", fs::file_size(path, error), fs::last_write_time(path, error).time_since_epoch().count());
  }
}

std::expected<void, std::string> check_fingerprint(const Fingerprint& saved, const Fingerprint& current) {
  if (saved.version != current.version) {
    return std::unexpected(std::format("kernelgate changed (from {} to {})", saved.version, current.version));
  }
  for (const auto& [first, second] : {std::pair{&current, &saved}, {&saved, &current}}) {
    for (const auto& [name, hash] : first->sources) {
      const auto found = second->sources.find(name);
      if (found == second->sources.end() || found->second != hash) {
        return std::unexpected(format_kernel_change(fs::path(name).filename()));
      }
    }
  }
  // A dependency that only one run has can matter only through a change to a file that both runs have.
  for (const auto& [name, stamp] : current.dependencies) {
    const auto found = saved.dependencies.find(name);
    if (found != saved.dependencies.end() && found->second != stamp) return std::unexpected(format_kernel_change(name));
  }
  if (saved.device != current.device) {
    return std::unexpected(std::format("the device changed (from {} to {})", saved.device, current.device));
  }
  if (saved.jobs != current.jobs) return std::unexpected("the config or the options changed");
  return {};
}

}  // namespace kg
