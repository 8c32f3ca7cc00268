#include "harness/pool/labels.h"

#include "support/error.h"
#include "support/suggest.h"
#include "support/text.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <format>
#include <map>

namespace kg {
namespace {

/// Returns 90 for `sm_90` and `sm_90a`; 0 for any other label.
int parse_sm_version(std::string_view label) {
  if (!label.starts_with("sm_")) return 0;
  int version = 0;
  const char* end = label.data() + label.size();
  const char* rest = std::from_chars(label.data() + 3, end, version).ptr;
  return rest == end || std::string_view(rest, end) == "a" ? version : 0;
}

// Slurm features name GPU models far more often than architectures.
int get_model_sm_version(std::string_view label) {
  static const std::map<std::string_view, int> models{
      {"v100", 70}, {"t4", 75},    {"a100", 80},  {"a30", 80},    {"a10", 86},   {"a10g", 86},
      {"a40", 86},  {"l4", 89},    {"l40", 89},   {"l40s", 89},   {"h100", 90},  {"h200", 90},
      {"h20", 90},  {"gh200", 90}, {"b200", 100}, {"gb200", 100}, {"b300", 103}, {"gb300", 103}};
  const auto found = models.find(label);
  return found == models.end() ? 0 : found->second;
}

/// The minimum SM version that supports each floating-point dtype.
const std::map<std::string_view, int>& get_min_sm_versions() {
  static const std::map<std::string_view, int> dtypes{{"float64", 1},   {"float32", 1},        {"float16", 1},
                                                      {"bfloat16", 80}, {"float8_e4m3fn", 89}, {"float8_e5m2", 89}};
  return dtypes;
}

bool allows_value(const std::vector<std::string>& choices, std::string_view value) {
  return choices.empty() || std::ranges::contains(choices, value);
}

std::string format_labels(const Labels& labels) {
  return "'" + join_strings({labels.begin(), labels.end()}, "', '") + "'";
}

}  // namespace

std::string normalize_label(std::string_view text) {
  std::string label;
  for (const unsigned char character : text) {
    if (std::isalnum(character) != 0) {
      label += static_cast<char>(std::tolower(character));
    } else if (!label.empty() && label.back() != '_') {
      label += '_';
    }
  }
  if (label.ends_with('_')) label.pop_back();
  return label;
}

Labels compute_worker_labels(const WorkerIdentity& identity, const Json& environment) {
  Labels labels{"native"};
  for (const std::string& capability : identity.capabilities) labels.insert(normalize_label(capability));
  const bool is_gpu = labels.contains("cuda");
  for (const auto& entry : get_min_sm_versions()) {
    const std::string dtype(entry.first);
    if (!is_gpu || find_missing_labels(labels, {dtype}).empty()) labels.insert(dtype);
  }
  const std::string model = normalize_label(identity.device);
  labels.insert(model);
  if (is_gpu) {
    for (const std::string& word : split_text(model, '_')) labels.insert(word);
  }
  for (const char* runtime : {"python", "triton"}) {
    if (!environment.value(runtime, Json()).is_null()) labels.insert(runtime);
  }
  for (const Json& runtime : environment.value("runtimes", Json::array()))
    labels.insert(normalize_label(runtime.get<std::string>()));
  return labels;
}

Labels compute_required_labels(const Job& job, const OpInfo& op, std::string_view device) {
  Labels required_labels;
  const std::vector<std::string> kernel_names = get_kernel_names(job);
  for (const KernelInfo& kernel : op.kernels) {
    const bool will_run = (kernel.name == job.baseline || std::ranges::contains(kernel_names, kernel.name)) &&
                          allows_value(kernel.dtypes, job.dtype) &&
                          (device == "auto" || allows_value(kernel.devices, device.substr(0, device.find(':'))));
    if (!will_run) continue;
    for (const std::string& capability : kernel.capabilities) required_labels.insert(normalize_label(capability));
  }
  return required_labels;
}

bool implies_label(std::string_view available, std::string_view required) {
  if (available == required) return true;
  const int model = get_model_sm_version(available), version = std::max(model, parse_sm_version(available));
  if (version == 0) return false;
  if (required == "cuda") return true;
  if (const auto dtype = get_min_sm_versions().find(required); dtype != get_min_sm_versions().end()) {
    return version >= dtype->second;
  }
  const int min_version = parse_sm_version(required);
  // `sm_90` means version 90 or newer, so only a model name implies the architecture-specific `sm_90a`.
  return required.ends_with('a') ? min_version > 0 && min_version == model : min_version > 0 && version >= min_version;
}

Labels find_missing_labels(const Labels& available, const Labels& required) {
  Labels missing = required;
  std::erase_if(missing, [&](const std::string& label) {
    return std::ranges::any_of(available, [&](const std::string& own) { return implies_label(own, label); });
  });
  return missing;
}

std::expected<void, std::string> check_label_match(const std::vector<Labels>& candidates, const Labels& required,
                                                   std::string_view noun) {
  if (candidates.empty()) return std::unexpected(std::format("there is no {}", noun));
  Labels all_labels;
  for (const Labels& available : candidates) {
    if (find_missing_labels(available, required).empty()) return {};
    all_labels.insert(available.begin(), available.end());
  }
  const Labels unavailable = find_missing_labels(all_labels, required);
  if (unavailable.empty()) {
    return std::unexpected(std::format("no {} has the labels {} together", noun, format_labels(required)));
  }
  return std::unexpected(
      std::format("no {} has the label{} {}", noun, unavailable.size() == 1 ? "" : "s", format_labels(unavailable)));
}

}  // namespace kg
