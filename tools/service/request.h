#pragma once
// A validated request, with defaults applied.

#include "support/json.h"

#include <array>
#include <vector>

namespace kg::service {

// Lets argument-dependent lookup find these for the structs of this namespace.
using kg::from_json;  // NOLINT(misc-unused-using-decls)
using kg::to_json;    // NOLINT(misc-unused-using-decls)

/// In execution order.
inline constexpr std::array check_names{"compile", "correctness", "performance", "profile"};

using Cases = std::vector<std::int64_t>;

/// Everything that determines the inputs and the expected outputs. The problem loader validates the JSON members.
struct Problem {
  Json definition, workloads;
  std::string custom_inputs_code;
  std::int64_t seed = 200;

  [[nodiscard]] bool has_reference() const;

  using described = void;
  static void visit_fields(auto& self, auto&& field) {
    field("definition", self.definition);
    field("workloads", self.workloads);
    field("custom_inputs_code", self.custom_inputs_code);
    field("seed", self.seed);
  }
};

struct Request {
  Problem problem;
  std::string candidate;  ///< Empty if only the reference is submitted.
  bool non_compute = false;
  std::vector<std::string> checks;  ///< In the order of `check_names`.
  std::vector<std::string> labels;
  std::int64_t deadline_seconds = 3600;

  Cases correctness_cases;
  bool stop_on_first_failure = false;
  std::string correctness_from;

  Cases performance_cases;
  std::int64_t warmup = 5, repeats = 50;
  std::string method;  ///< "event", "profiler", or empty for the device's default.
  bool use_baseline_cache = true;

  Cases profile_cases;
  std::string profile_mode = "op";
  std::int64_t max_kernels_per_case = 200;
  std::vector<std::string> metric_groups;
  bool include_recommendations = true, include_per_core = true;

  [[nodiscard]] bool has_two_sources() const { return problem.has_reference() && !candidate.empty(); }
  [[nodiscard]] bool has_check(const std::string& check) const;

  using described = void;
  static void visit_fields(auto& self, auto&& field) {
    field("problem", self.problem);
    field("candidate", self.candidate);
    field("non_compute", self.non_compute);
    field("checks", self.checks);
    field("labels", self.labels);
    field("deadline_seconds", self.deadline_seconds);
    field("correctness_cases", self.correctness_cases);
    field("stop_on_first_failure", self.stop_on_first_failure);
    field("correctness_from", self.correctness_from);
    field("performance_cases", self.performance_cases);
    field("warmup", self.warmup);
    field("repeats", self.repeats);
    field("method", self.method);
    field("use_baseline_cache", self.use_baseline_cache);
    field("profile_cases", self.profile_cases);
    field("profile_mode", self.profile_mode);
    field("max_kernels_per_case", self.max_kernels_per_case);
    field("metric_groups", self.metric_groups);
    field("include_recommendations", self.include_recommendations);
    field("include_per_core", self.include_per_core);
  }
};

/// `route` is "evaluations", "verify", "benchmark" or "profile". Throws ApiError.
[[nodiscard]] Request read_request(const std::string& route, const std::string& body);

struct Digests {
  std::string request;
  std::string problem;  ///< Excludes names, descriptions and UUIDs.
  std::string subject;  ///< Covers the problem, the candidate and `non_compute`.
};

[[nodiscard]] Digests compute_digests(const Request& request);

[[nodiscard]] bool is_evaluation_id(const std::string& text);

}  // namespace kg::service
