#include "tools/service/provenance.h"

#include "harness/build/locations.h"
#include "support/files.h"
#include "support/formatting.h"
#include "support/json_member.h"
#include "tools/service/api_error.h"
#include "tools/service/digest.h"

#include <set>

namespace kg::service {
namespace {

namespace fs = std::filesystem;

// Changes whenever the gate may give another verdict on the same submission.
constexpr const char* gate_version = "kernelgate_gate_v2";

std::string compute_build_digest() {
  const fs::path prefix = get_library_directory().parent_path();
  std::set<fs::path> files{prefix / "bin/kernelgate-serve", prefix / "lib/libkernelgate_base.so",
                           prefix / "lib/libkernelgate_core.so", prefix / "lib/libkernelgate_driver.so"};
  // In a wheel, the installation prefix is the Python package's directory.
  const fs::path package = fs::exists(prefix / "__init__.py") ? prefix : prefix / "python/kernelgate";
  std::error_code ignored;
  for (const auto& entry :
       fs::recursive_directory_iterator(package, fs::directory_options::follow_directory_symlink, ignored)) {
    if (entry.path().extension() == ".py" || entry.path().filename().string().starts_with("_core.")) {
      files.insert(entry.path());
    }
  }
  std::string digests;
  for (const fs::path& file : files) digests += fs::exists(file) ? compute_sha256(read_file(file, SIZE_MAX)) : "";
  return "sha256:" + compute_sha256(digests);
}

Json describe_hardware(const Json& environment) {
  const auto get_text = [&](const char* key) {
    const Json& value = get_member(environment, key);
    return value.is_null() ? "none" : format_json_value(value);
  };
  return {{"hardware_model", get_text("device")},
          {"hardware_count", 1},
          {"driver_version", get_text("driver")},
          {"runtime_version", get_text("cuda_runtime")},
          {"toolchain_version", "Python " + get_text("python")},
          {"torch_version", get_member(environment, "torch")},
          {"torch_npu_version", nullptr},
          {"triton_version", get_member(environment, "triton")}};
}

}  // namespace

const std::string& get_evaluator_build() {
  static const std::string build = compute_build_digest();
  return build;
}

Json make_provenance(const Json& environment) {
  return {{"schema_version", schema_version},
          {"evaluator_build", get_evaluator_build()},
          {"correctness_algorithm", gate_version},
          {"decoy_algorithm", "kernelgate_own_kernel_in_trace_v1"},
          {"benchmark_algorithm", "kernelgate_paired_cold_cache_v1"},
          {"profiler_algorithm", "kernelgate_profile_v1"},
          {"grade_eligible", false},
          {"manifest_id", nullptr},
          {"problem_id", nullptr},
          {"execution_environment", environment.is_null() ? Json() : describe_hardware(environment)}};
}

std::string compute_environment_digest(const Json& environment) {
  Json parts = Json::array();
  for (const char* key : {"device", "compute_capability", "multiprocessors", "memory_bytes", "driver", "cuda_driver",
                          "cuda_runtime", "cupti", "threads", "torch", "triton", "python"}) {
    parts.push_back(get_member(environment, key));
  }
  return compute_sha256(dump_json(parts));
}

Json make_version_reply() {
  const Json legacy = Json::array({"legacy"});
  return {{"schema_version", schema_version},
          {"service_version", KG_VERSION},
          {"api_versions", legacy},
          {"default_api_version", "legacy"},
          {"evaluator_build", get_evaluator_build()},
          {"default_protocol", nullptr},
          {"storage", {{"read_versions", legacy}, {"write_version", "legacy"}}},
          {"capabilities",
           {"evaluation-submit", "evaluation-recovery", "evaluation-progress", "operator-metrics", "version-discovery",
            "worker-labels", "trace-download"}},
          {"release",
           {{"mode", "dev"},
            {"verified", false},
            {"unverified_reasons", Json::array({"no release manifest"})},
            {"manifest_digest", nullptr},
            {"source_revision", nullptr},
            {"source_digest", nullptr}}}};
}

}  // namespace kg::service
