#include "harness/report/render.h"
#include "support/json_member.h"
#include "support/text.h"
#include "tools/service/check_data.h"
#include "tools/service/strings.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace kg::service {
namespace {

constexpr std::size_t max_detail_bytes = 4096;

double parse_element_value(const Json& value) {
  return value.is_string() ? std::strtod(value.get<std::string>().c_str(), nullptr) : value.get<double>();
}

Json make_mismatch_sample(std::vector<FailedElement> elements) {
  const auto compute_difference = [](const FailedElement& element) {
    return parse_element_value(element.candidate) - parse_element_value(element.reference);
  };
  std::ranges::sort(elements, {}, [&](const FailedElement& element) {
    const double diff = compute_difference(element);
    return std::pair(std::isfinite(diff) ? -std::abs(diff) : 1.0, element.index);
  });
  Json sample = Json::array();
  for (const FailedElement& element : elements) {
    const double diff = compute_difference(element);
    const Json shown = std::isfinite(diff) ? Json(diff) : Json(std::isnan(diff) ? "nan" : diff > 0 ? "inf" : "-inf");
    sample.push_back(
        {{"idx", element.index}, {"candidate", element.candidate}, {"reference", element.reference}, {"diff", shown}});
  }
  return sample;
}

Json describe_mismatch(const Row& row) {
  static const std::set<std::string> structural_kinds{"count", "type", "device", "shape", "dtype"};
  const Failure failure = row.failure.value_or(Failure{});
  const Json sample = make_mismatch_sample(failure.worst);
  Json metrics = Json::object();
  for (const char* key : {"max_abs_diff", "matched_ratio", "mere", "small_count", "normal_count", "atol", "rtol"}) {
    metrics[key] = nullptr;
  }
  if (!sample.empty() && sample[0]["diff"].is_number())
    metrics["max_abs_diff"] = std::abs(sample[0]["diff"].get<double>());
  if (failure.elements > 0) {
    metrics["matched_ratio"] = 1 - (static_cast<double>(failure.failed) / static_cast<double>(failure.elements));
  }
  const bool is_finite = std::ranges::all_of(sample, [](const Json& element) { return element["diff"].is_number(); });
  const char* kind = failure.kind == "non_finite" || !is_finite ? "non_finite_mismatch" : "value_mismatch";
  return {{"case_idx", row.case_index},
          {"kind", structural_kinds.contains(failure.kind) ? "shape_mismatch" : kind},
          {"metrics", metrics},
          {"sample", sample},
          {"gate_kind", failure.kind},
          {"detail", truncate_text(row.detail, max_detail_bytes)},
          {"tensor", to_nullable_string(failure.tensor)},
          {"pattern", to_nullable_string(failure.pattern)},
          {"hint", to_nullable_string(failure.hint)}};
}

void record_rejection(Json& data, const Row& row) {
  data["passed"] = false;
  if (row.verdict == Verdict::wrong) {
    data["outcome"] = "wrong";
    data["failures"].push_back(describe_mismatch(row));
    return;
  }
  const bool is_built = row.verdict != Verdict::compile_error;
  data["outcome"] = !is_built                           ? "compile_error"
                    : row.verdict == Verdict::timed_out ? "execution_timeout"
                                                        : "runtime_error";
  data["domain_failure"] = {{"code", get_error_code(row)},
                            {"phase", is_built ? "execute" : "compile"},
                            {"case_idx", is_built ? Json(row.case_index) : Json()},
                            {"message", clip_first_line(row.detail, 512)},
                            {"detail", truncate_text(row.detail, max_detail_bytes)}};
}

bool is_identifier_character(char character) {
  return std::isalnum(static_cast<unsigned char>(character)) != 0 || character == '_';
}

bool is_called_or_defined(const std::string& word, const std::string& source) {
  for (std::size_t at = source.find(word); at != std::string::npos; at = source.find(word, at + word.size())) {
    const std::size_t next = source.find_first_not_of(" \t", at + word.size());
    if ((at == 0 || !is_identifier_character(source[at - 1])) && next != std::string::npos && source[next] == '(')
      return true;
  }
  return false;
}

}  // namespace

bool is_own_kernel(const std::string& name, const std::string& source) {
  constexpr std::string_view anonymous = "(anonymous namespace)::";
  std::string path = name.starts_with("void ") ? name.substr(5) : name;
  for (std::size_t at = 0; (at = path.find(anonymous)) != std::string::npos;) path.erase(at, anonymous.size());
  path = path.substr(0, path.find_first_of("<("));
  // torch's own kernels never count, even if `source` mentions their names.
  if (path.starts_with("at::") || path.starts_with("at_cuda_detail::")) return false;
  const std::string word = path.substr(path.rfind(':') + 1);
  return !word.empty() && is_called_or_defined(word, source);
}

std::string get_error_code(const Row& row) {
  switch (row.verdict) {
    case Verdict::compile_error:
      return "SUBJECT_COMPILE_ERROR";
    case Verdict::timed_out:
      return "SUBJECT_EXECUTION_TIMEOUT";
    case Verdict::crashed:
    case Verdict::wrong:
      return "SUBJECT_RUNTIME_ERROR";
    case Verdict::invalid_problem:
      return "INPUT_GENERATION_FAILED";
    case Verdict::unsupported:
      return "UNSUPPORTED_CASE";
    default:
      return "EVALUATOR_EXECUTION_FAILED";
  }
}

bool CorrectnessData::add_row(const Row& row) {
  if (row.verdict == Verdict::unsupported) {
    stop_reason_ = "input_exhausted";
  } else if (row.verdict == Verdict::wrong) {
    if (request_->stop_on_first_failure) stop_reason_ = "first_failure";
  } else if (is_rejected(row.verdict)) {
    stop_reason_ = "candidate_error";
  }
  is_traced_ |= !row.profile.is_null();
  for (const Json& kernel : get_member(row.profile, "kernels")) {
    has_own_kernel_ |= kernel.at("kind") == "kernel" && is_own_kernel(kernel.at("name"), request_->candidate);
  }
  rows_.push_back(row);
  return stop_reason_ == "complete";
}

Json CorrectnessData::make_data() const {
  const auto passed = std::ranges::count(rows_, Verdict::correct, &Row::verdict);
  const auto total = std::ssize(request_->problem.workloads);
  const bool is_decoy = is_traced_ && !has_own_kernel_ && passed == std::ssize(rows_);
  Json data{{"outcome", is_decoy          ? "wrong"
                        : passed == total ? "correct"
                                          : "incomplete"},
            {"passed", passed == total && !is_decoy},
            {"decoy", is_decoy},
            {"passed_cases", passed},
            {"total_cases", total},
            {"failures", Json::array()},
            {"domain_failure", nullptr}};
  Cases evaluated;
  std::vector<std::string> notes;
  if (is_decoy) notes.emplace_back("decoy: the trace shows no kernel that the candidate's source defines");
  if (!rows_.empty()) {
    for (const std::string& assumption : rows_.front().assumes) notes.push_back("assumes " + assumption);
  }
  for (const Row& row : rows_) {
    const std::string prefix = "case " + std::to_string(row.case_index) + ": ";
    for (const std::string& note : row.notes) notes.push_back(prefix + clip_first_line(note, 512));
    if (row.verdict == Verdict::unsupported) notes.push_back(prefix + clip_first_line(row.detail, 512));
    if (row.verdict != Verdict::unsupported && row.verdict != Verdict::compile_error)
      evaluated.push_back(row.case_index);
    if (is_rejected(row.verdict)) record_rejection(data, row);
  }
  data["coverage"] = {{"selected_case_indices", request_->correctness_cases},
                      {"evaluated_case_indices", evaluated},
                      {"stop_reason", is_decoy ? "decoy" : stop_reason_}};
  data["declared_precision"] = to_nullable_string(rows_.empty() ? "" : rows_.front().precision);
  data["notes"] = notes;
  return data;
}

void revoke_correct_outcome(Json& correctness, const Row& rejected) {
  correctness["passed_cases"] = correctness["passed_cases"].get<std::int64_t>() - 1;
  correctness["notes"].push_back("the candidate passed the correctness check, but was rejected during timing");
  record_rejection(correctness, rejected);
}

}  // namespace kg::service
