#include "harness/analysis/statistics.h"
#include "support/json_member.h"
#include "tools/service/check_data.h"
#include "tools/service/strings.h"

namespace kg::service {
namespace {

const char* get_measurement_method(const Timing& timing) {
  if (timing.method == "cupti") return "profiler_kernel_sum_v1";
  return timing.method == "event" ? "cuda_event_v1" : "cpu_clock_v1";
}

Json make_bounds(double low, double high) { return {{"low", low}, {"high", high}}; }

Json describe_timed_case(const TimedCase& timed, const Timing& timing, const Json& shapes) {
  const Row& row = timed.row;
  Json entry{{"case_idx", row.case_index}, {"input_shapes", shapes}};
  if (row.speedup) {
    entry.update({{"implementation_latency_ms", timing.time_us.value / 1e3},
                  {"reference_latency_ms", row.baseline_time_us.value_or(0) / 1e3},
                  {"speedup_vs_reference", row.speedup->value},
                  {"speedup_interval", make_bounds(row.speedup->low, row.speedup->high)},
                  {"baseline_cache_hit", timed.baseline_cache_hit},
                  {"reference_latency_samples_ms", nullptr},
                  {"reference_latency_samples_source", nullptr},
                  {"reference_timing_policy_sha256", nullptr}});
  } else {
    const auto peak = timing.peak_memory_bytes;
    entry.update({{"latency_ms", timing.time_us.value / 1e3},
                  {"peak_memory_mb", peak ? Json(static_cast<double>(*peak) / (1U << 20U)) : Json()}});
  }
  entry.update({{"measurement_method", get_measurement_method(timing)},
                {"latency_interval_ms", make_bounds(timing.time_us.low / 1e3, timing.time_us.high / 1e3)},
                {"samples", timing.samples},
                {"notes", row.notes}});
  for (const Json& kernel : get_member(row.profile, "kernels")) {
    entry["kernel_metrics"][kernel.at("name").get<std::string>()] = {
        {"latency_ms", kernel.at("time_us").get<double>() / 1e3}};
  }
  return entry;
}

}  // namespace

void mark_single_source(Json& data, const Request& request) {
  if (request.has_two_sources()) return;
  data["implementation"] = request.candidate.empty() ? "torch" : "triton";
  data["correctness_verified"] = false;
}

Json make_performance_data(const Request& request, const std::vector<TimedCase>& cases, const Json& input_shapes) {
  Json measured = Json::array();
  Json unmeasured = Json::array();
  std::vector<double> speedups, lows, highs;
  for (const TimedCase& timed : cases) {
    const Row& row = timed.row;
    const Json& shapes = input_shapes.at(row.case_index);
    if (!row.timing || row.speedup.has_value() != request.has_two_sources()) {
      unmeasured.push_back(
          {{"case_idx", row.case_index},
           {"input_shapes", shapes},
           {"reason_code", row.verdict == Verdict::unsupported ? "UNSUPPORTED_CASE" : "NO_STABLE_MEASUREMENT"},
           {"detail", clip_first_line(row.notes.empty() ? row.detail : row.notes.back(), 512)}});
      continue;
    }
    measured.push_back(describe_timed_case(timed, *row.timing, shapes));
    if (!row.speedup) continue;
    speedups.push_back(row.speedup->value);
    lows.push_back(row.speedup->low);
    highs.push_back(row.speedup->high);
  }
  if (measured.empty()) return nullptr;

  const Cases& selected = request.performance_cases;
  Json data = Json::object();
  if (const auto overall = compute_geometric_mean(speedups)) {
    // The errors of the cases may be correlated, so the overall interval is the geometric mean of their bounds.
    data = {{"aggregation", "geometric_mean_v1"},
            {"overall_speedup_vs_reference", *overall},
            {"overall_speedup_interval",
             make_bounds(compute_geometric_mean(lows).value_or(0), compute_geometric_mean(highs).value_or(0))}};
  }
  data.update({{"selected_cases", selected.size()},
               {"measured_cases", measured.size()},
               {"coverage", static_cast<double>(measured.size()) / static_cast<double>(selected.size())},
               {"measurement_method", measured[0]["measurement_method"]},
               {"unmeasured_cases", unmeasured},
               {"per_case", measured}});
  if (cases.size() < selected.size()) {
    data["complete"] = false;
    data["pending_case_indices"] = Cases(selected.begin() + std::ssize(cases), selected.end());
  }
  mark_single_source(data, request);
  return data;
}

}  // namespace kg::service
