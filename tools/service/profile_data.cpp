#include "profilers/trace/metric_names.h"
#include "support/error.h"
#include "support/json_member.h"
#include "tools/service/api_error.h"
#include "tools/service/check_data.h"

#include <algorithm>
#include <format>

namespace kg::service {
namespace {

Json get_array_member(const Json& object, const char* key) {
  return get_member(object, key).is_null() ? Json::array() : get_member(object, key);
}

/// Mode `op` reads no counters, so the protocol's per-kernel metrics are null.
Json make_null_counters() {
  Json metrics = Json::object();
  for (const char* name :
       {"aic_cube_ratio", "aic_mte2_ratio", "aic_fixpipe_ratio", "aiv_vec_ratio", "aiv_mte2_ratio", "aiv_mte3_ratio",
        "gm_to_l1_usage", "l0c_to_gm_usage", "gm_to_ub_usage", "ub_to_gm_usage", "aic_l2_hit", "aiv_l2_hit"}) {
    metrics[name] = nullptr;
  }
  return metrics;
}

Json describe_kernels(const Json& kernels, const Request& request) {
  Json described = Json::array();
  for (Json kernel : kernels) {
    if (std::ssize(described) == request.max_kernels_per_case) break;
    Json& entry = described.emplace_back(Json{{"op_name", kernel.at("name")},
                                              {"time_ms", kernel.at("time_us").get<double>() / 1e3},
                                              {"percentage", kernel.at("percent")}});
    if (request.profile_mode == "op") entry["metrics"] = make_null_counters();
    for (const char* renamed : {"name", "time_us", "percent"}) kernel.erase(renamed);
    entry.update(kernel);
  }
  return described;
}

const char* get_bound_name(const Json& bound, const Json& ratios) {
  if (bound == "tensor_core") return "CUBE";
  if (bound == "arithmetic") return ratios["scalar"] > ratios["vec"] ? "SCALAR" : "VEC";
  if (bound == "dram" || bound == "l2" || bound == "l1") return ratios["mte3"] > ratios["mte2"] ? "MTE3" : "MTE2";
  return "NONE";
}

Json describe_counters(const Json& profile, const Request& request) {
  const Json& counters = get_member(profile, "counters");
  const Json& metrics = get_member(counters, "metrics");
  const auto get_ratio = [&](const char* name) {
    const Json& percent = get_member(metrics, name);
    return percent.is_number() ? Json(std::clamp(percent.get<double>() / 100, 0.0, 1.0)) : Json();
  };
  const Json ratios{{"mte2", get_ratio(metric::dram_read_utilisation)},
                    {"cube", get_ratio(metric::tensor_pipe)},
                    {"vec", get_ratio(metric::fma_pipe)},
                    {"fixp", nullptr},
                    {"mte3", get_ratio(metric::dram_write_utilisation)},
                    {"scalar", get_ratio(metric::alu_pipe)}};
  const bool is_counted = !counters.is_null();
  return {{"target_kernel", get_member(counters, "target")},
          {"ratios", ratios},
          {"bound", is_counted ? Json(get_bound_name(get_member(counters, "bound"), ratios)) : Json()},
          {"gpu_bound", get_member(counters, "bound")},
          {"per_core_spread_ratio", get_member(counters, "per_sm_spread")},
          {"recommendations", request.include_recommendations ? get_array_member(counters, "advice") : Json::array()},
          {"missing_metrics", is_counted ? get_array_member(counters, "missing") : Json(request.metric_groups)},
          {"warnings", get_array_member(profile, "warnings")},
          {"raw_metrics", metrics},
          {"capture_requested",
           {{"metric_groups", request.metric_groups}, {"include_per_core", request.include_per_core}}}};
}

Json describe_case(const Row& row, const Request& request) {
  const Json& profile = row.profile;
  const Json kernels = get_array_member(profile, "kernels");
  const Json warnings = get_array_member(profile, "warnings");
  const bool is_deep = request.profile_mode == "deep";
  Json entry{{"case_idx", row.case_index}, {"status", "complete"}, {"error", nullptr}};
  const auto set_error = [&](const char* status, const std::string& code, const std::string& message) {
    entry["status"] = status;
    entry["error"] = make_error_object(code, "execution", "profile", message);
  };
  if (profile.is_null()) {
    set_error("failed", get_error_code(row), row.detail);
  } else if (!is_deep && std::ssize(kernels) > request.max_kernels_per_case) {
    set_error("partial", "LIMIT_EXCEEDED",
              std::format("max_kernels_per_case truncated a list of {} kernels", kernels.size()));
  } else if (profile.at("status") != "complete") {
    set_error("partial", "PROFILE_INCOMPLETE",
              warnings.empty() ? "some counters are missing" : warnings[0].get<std::string>());
  }
  entry["kernels"] = describe_kernels(kernels, request);
  if (is_deep) entry.update(describe_counters(profile, request));
  if (request.profile_mode != "trace") entry["roofline"] = get_member(profile, "roofline");
  return entry;
}

}  // namespace

Json make_profile_data(const Request& request, const std::vector<Row>& rows) {
  Json cases = Json::array();
  for (const Row& row : rows) cases.push_back(describe_case(row, request));
  Json counts{{"selected", rows.size()}};
  for (const char* status : {"complete", "partial", "failed"}) {
    counts[status] = std::ranges::count_if(cases, [&](const Json& entry) { return entry["status"] == status; });
  }
  Json data{{"mode", request.profile_mode}, {"counts", counts}, {"cases", cases}};
  if (request.profile_mode == "trace") {
    data["total_cases"] = request.problem.workloads.size();
    data["measurement_method"] = "profiler_kernel_sum_v1";
  }
  mark_single_source(data, request);
  return data;
}

}  // namespace kg::service
