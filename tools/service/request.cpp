#include "tools/service/request.h"

#include "support/error.h"
#include "support/json_member.h"
#include "tools/service/body.h"
#include "tools/service/digest.h"

#include <algorithm>
#include <format>
#include <map>
#include <numeric>

namespace kg::service {
namespace {

using Names = BodyField::Names;

constexpr std::size_t max_workload_count = 128;
constexpr std::size_t max_label_count = 32;
constexpr std::size_t max_source_bytes = std::size_t{2} << 20U;

std::string read_source(const BodyField& field) {
  if (!field.is_present()) return "";
  const std::string& text = field.get_text();
  if (text.find_first_not_of(" \t\r\n\f\v") == std::string::npos) field.throw_error("this source is blank");
  if (text.size() > max_source_bytes) field.throw_error("this source is over the limit of 2 MiB");
  return text;
}

Problem read_problem(const BodyField& body) {
  Problem problem{.definition = body["definition"].get_value(), .workloads = Json::array()};
  body["definition"].require_object();
  (void)read_source(body["definition"]["reference"]);
  bool has_custom_input = false;
  for (const BodyField& line : body["workloads"].get_items(max_workload_count)) {
    const BodyField workload = line["workload"].is_present() ? line["workload"] : line;
    workload.require_object();
    workload["inputs"].require_object();
    for (const auto& input : workload["inputs"].get_value().items()) {
      const BodyField type = workload["inputs"][input.key()]["type"];
      if (type.get_value() == "safetensors") type.throw_error("the service reads no files; use a custom input");
      has_custom_input |= type.get_value() == "custom";
    }
    problem.workloads.push_back(workload.get_value());
  }
  problem.custom_inputs_code = read_source(body["custom_inputs_code"]);
  if (!problem.custom_inputs_code.empty() && !has_custom_input) {
    body["custom_inputs_code"].throw_error("no workload has an input of type custom");
  }
  problem.seed = body["seed"].get_integer(0, UINT32_MAX, problem.seed);
  return problem;
}

Names read_names(const BodyField& list, const Names& known) {
  Names given;
  for (const BodyField& item : list.get_unique_items(known.size()))
    given.push_back(item.get_choice(known, std::nullopt));
  Names in_order = known;
  std::erase_if(in_order, [&](const std::string& name) { return std::ranges::count(given, name) == 0; });
  return in_order;
}

Names read_checks(const std::string& route, const BodyField& list, bool two_sources) {
  Names given = list.is_present() ? read_names(list, {check_names.begin(), check_names.end()}) : Names{};
  if (route == "verify") return {"correctness"};
  if (route == "profile") return {"profile"};
  if (route == "evaluations" && !given.empty()) return given;
  return two_sources ? Names{"correctness", "performance"} : Names{"performance"};
}

Cases read_cases(const BodyField& list, const Request& request) {
  Cases cases(list.is_present() ? 0 : request.problem.workloads.size());
  std::iota(cases.begin(), cases.end(), 0);
  if (!list.is_present()) return cases;
  for (const BodyField& item : list.get_unique_items(max_workload_count)) {
    cases.push_back(item.get_integer(0, std::ssize(request.problem.workloads) - 1, std::nullopt));
  }
  std::ranges::sort(cases);
  return cases;
}

void read_correctness(const BodyField& field, Request& request) {
  field.check_keys({"stop_on", "case_indices"});
  if (!request.has_two_sources()) field.throw_error("this check needs both definition.reference and triton_code");
  request.correctness_cases = read_cases(field["case_indices"], request);
  request.stop_on_first_failure = field["stop_on"].get_choice({"complete", "first_failure"}, "complete") != "complete";
}

void read_performance(const BodyField& field, Request& request) {
  field.check_keys({"warmup", "repeats", "method", "use_baseline_cache", "case_indices"});
  if (request.has_two_sources() && !request.has_check("correctness")) {
    field.throw_error("a speedup needs the correctness check too; or send one source alone");
  }
  request.performance_cases = read_cases(field["case_indices"], request);
  request.warmup = field["warmup"].get_integer(0, 100, request.warmup);
  request.repeats = field["repeats"].get_integer(1, 1000, request.repeats);
  request.method = field["method"].get_choice({"event", "profiler"}, "");
  request.use_baseline_cache = field["use_baseline_cache"].get_boolean(true);
}

void read_profile(const BodyField& field, Request& request) {
  field.check_keys(
      {"mode", "max_kernels_per_case", "include_recommendations", "metric_groups", "include_per_core", "case_indices"});
  request.profile_cases = read_cases(field["case_indices"], request);
  request.profile_mode = field["mode"].get_choice({"op", "deep", "trace"}, request.profile_mode);
  request.max_kernels_per_case = field["max_kernels_per_case"].get_integer(1, 1000, request.max_kernels_per_case);
  request.include_recommendations = field["include_recommendations"].get_boolean(true);
  request.include_per_core = field["include_per_core"].get_boolean(true);
  const BodyField groups = field["metric_groups"];
  if (request.profile_mode != "deep") {
    if (groups.is_present()) groups.throw_error("only mode deep reads counters");
    if (!request.include_per_core) field["include_per_core"].throw_error("only mode deep reads counters");
    return;
  }
  const Names all{"PipeUtilization", "ArithmeticUtilization", "Memory", "MemoryL0", "MemoryUB",
                  "L2Cache",         "ResourceConflictRatio"};
  request.metric_groups = groups.is_present() ? read_names(groups, all) : all;
}

void read_correctness_from(const BodyField& body, Request& request) {
  const BodyField field = body["correctness_from"];
  if (!field.is_present()) return;
  request.correctness_from = field.get_text();
  if (!is_evaluation_id(request.correctness_from)) field.throw_error("expected an evaluation's ID");
  if (!request.has_check("correctness")) field.throw_error("the checks must include correctness");
  if (body["correctness"]["case_indices"].is_present())
    field.throw_error("it covers every case; drop correctness.case_indices");
}

Names read_labels(const BodyField& list) {
  Names labels;
  if (!list.is_present() || list.get_value() == Json::array()) return labels;
  for (const BodyField& item : list.get_unique_items(max_label_count)) {
    if (item.get_text().empty() || item.get_text().size() > 128) item.throw_error("expected 1 to 128 characters");
    labels.push_back(item.get_text());
  }
  std::ranges::sort(labels);
  return labels;
}

/// Returns `value` with sorted keys and without null members.
Json canonicalize_json(const Json& value) {  // NOLINT(misc-no-recursion): a body's depth is limited.
  if (!value.is_structured()) return value;
  Json result = Json::array();
  if (value.is_array()) {
    for (const Json& item : value) result.push_back(canonicalize_json(item));
    return result;
  }
  std::map<std::string, const Json*> members;
  for (const auto& entry : value.items()) {
    if (!entry.value().is_null()) members[entry.key()] = &entry.value();
  }
  result = Json::object();
  for (const auto& [key, item] : members) result[key] = canonicalize_json(*item);
  return result;
}

/// Returns the names of the axes, inputs and outputs. Their order is significant, but `canonicalize_json` discards it.
Json get_declaration_order(const Json& definition) {
  Json order = Json::array();
  for (const char* part : {"axes", "inputs", "outputs"}) {
    Json& names = order.emplace_back(Json::array());
    for (const auto& entry : get_member(definition, part).items()) names.push_back(entry.key());
  }
  return order;
}

}  // namespace

bool Problem::has_reference() const { return !get_member(definition, "reference").is_null(); }

bool Request::has_check(const std::string& check) const { return std::ranges::count(checks, check) > 0; }

bool is_evaluation_id(const std::string& text) {
  return text.size() == 35 && text.starts_with("ev_") &&
         text.find_first_not_of("0123456789abcdef", 3) == std::string::npos;
}

Request read_request(const std::string& route, const std::string& body) {
  const Json json = parse_body(body);
  const BodyField root(json, "");
  root.require_object();
  root.check_keys({"definition", "workloads", "triton_code", "custom_inputs_code", "seed", "checks", "deadline_seconds",
                   "non_compute", "correctness_from", "correctness", "performance", "profile", "labels"});
  Request request{.problem = read_problem(root), .candidate = read_source(root["triton_code"])};
  if (request.candidate.empty() && !request.problem.has_reference()) {
    root.throw_error("there is nothing to run; send definition.reference, triton_code or both");
  }
  request.non_compute = root["non_compute"].get_boolean(false);
  request.checks = read_checks(route, root["checks"], request.has_two_sources());
  request.labels = read_labels(root["labels"]);
  request.deadline_seconds = root["deadline_seconds"].get_integer(10, 3600, request.deadline_seconds);
  for (const auto& [check, read] :
       {std::pair{"correctness", &read_correctness}, {"performance", &read_performance}, {"profile", &read_profile}}) {
    if (request.has_check(check)) {
      read(root[check], request);
    } else if (root[check].is_present() && route == "evaluations") {
      root[check].throw_error("this check is not among those to run");
    }
  }
  read_correctness_from(root, request);
  return request;
}

Digests compute_digests(const Request& request) {
  const Json order = get_declaration_order(request.problem.definition);
  Problem stripped = request.problem;
  for (const char* key : {"name", "description", "reference_hash"}) stripped.definition.erase(key);
  for (Json& workload : stripped.workloads) {
    for (const char* key : {"uuid", "description", "perf_baseline"}) workload.erase(key);
  }
  Digests digests{.request = compute_sha256(dump_json({canonicalize_json(request), order})),
                  .problem = compute_sha256(dump_json({canonicalize_json(stripped), order}))};
  digests.subject = compute_sha256(std::format("{}{:d}{}", digests.problem, request.non_compute, request.candidate));
  return digests;
}

}  // namespace kg::service
