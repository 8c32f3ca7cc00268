#include "tools/service/evaluation.h"

#include "support/error.h"
#include "support/json_member.h"
#include "tools/service/api_error.h"
#include "tools/service/strings.h"
#include "tools/service/timestamp.h"

#include <algorithm>
#include <format>
#include <set>

namespace kg::service {
namespace {

Json make_slot(const std::string& status, const char* field, Json content) {
  Json result{{"status", status}, {"data", nullptr}, {"error", nullptr}, {"reason", nullptr}};
  result[field] = std::move(content);
  return result;
}

Json make_skipped_slot(const std::string& code, const std::string& depends_on, const std::string& message) {
  return make_slot("skipped", "reason",
                   {{"code", code}, {"depends_on", to_nullable_string(depends_on)}, {"message", message}});
}

Json collect_slots(const Evaluation& evaluation) {
  Json slots = Json::object();
  for (const char* check : check_names) slots[check] = get_member(evaluation.slots, check);
  return slots;
}

bool is_service_error(const Json& slot) {
  static const std::set<Json> codes{"EVALUATOR_EXECUTION_FAILED", "INVALID_ENGINE_OUTPUT", "INTERNAL", "WORKER_LOST",
                                    "SUSPECTED_POISON_CANDIDATE"};
  return codes.contains(get_member(get_member(slot, "error"), "code"));
}

bool is_blocked_by_correctness(const Json& slots, const std::string& check) {
  const Json& correctness = get_check_data(slots, "correctness");
  return check == "performance" && !correctness.is_null() && get_member(correctness, "outcome") != "correct";
}

/// Empty if there is none.
std::string find_pending_check(const Evaluation& evaluation) {
  for (const std::string& check : evaluation.checks) {
    if (is_pending(evaluation.slots, check) && !is_blocked_by_correctness(evaluation.slots, check)) return check;
  }
  return "";
}

void set_terminal_state(Evaluation& evaluation, const std::string& state) {
  std::string failed;
  for (const std::string& check : evaluation.checks) {
    Json& slot = evaluation.slots[check];
    if (!slot.is_null()) {
      if (slot["status"] != "succeeded") failed = check;
    } else if (is_blocked_by_correctness(evaluation.slots, check)) {
      slot =
          make_skipped_slot("DEPENDENCY_NOT_PASSED", "correctness", "only a candidate that passed every case is timed");
    } else if (state == "timed_out") {
      slot = make_skipped_slot("RESOURCE_DEADLINE", "", "the deadline expired before this check started");
    } else {
      slot = make_skipped_slot("PRIOR_CHECK_FAILED", failed, "an earlier check did not finish");
    }
  }
  evaluation.state = state;
  evaluation.finished = get_unix_milliseconds();
  evaluation.active_check.clear();
  ++evaluation.progress_revision;
}

}  // namespace

Json make_resource(const Evaluation& evaluation) {
  Json result;
  if (evaluation.is_terminal()) {
    result = collect_slots(evaluation);
    result["provenance"] = evaluation.provenance;
  }
  return {{"schema_version", schema_version},
          {"evaluation_id", evaluation.id},
          {"revision", evaluation.revision},
          {"state", evaluation.state},
          {"created_at", format_timestamp(evaluation.created)},
          {"updated_at", format_timestamp(evaluation.updated)},
          {"started_at", format_timestamp(evaluation.started)},
          {"finished_at", format_timestamp(evaluation.finished)},
          {"deadline_at", format_timestamp(evaluation.deadline)},
          {"request_digest", evaluation.request_digest},
          {"reference_digest", evaluation.reference_digest},
          {"attempts", evaluation.attempts},
          {"result", std::move(result)}};
}

Json make_progress(const Evaluation& evaluation) {
  return {{"schema_version", schema_version},
          {"evaluation_id", evaluation.id},
          {"resource_revision", evaluation.revision},
          {"progress_revision", evaluation.progress_revision},
          {"state", evaluation.state},
          {"attempt_id", to_nullable_string(evaluation.attempt_id)},
          {"active_check", to_nullable_string(evaluation.active_check)},
          {"completed_checks", collect_slots(evaluation)}};
}

Json make_succeeded_slot(Json data) { return make_slot("succeeded", "data", std::move(data)); }

Json make_failed_slot(const std::string& check, const std::string& code, const std::string& message) {
  const bool is_deadline_exceeded = code == "DEADLINE_EXCEEDED";
  const char* phase = is_deadline_exceeded ? "deadline" : code == "INVALID_ENGINE_OUTPUT" ? "shaping" : "execution";
  return make_slot(is_deadline_exceeded || code == "SUBJECT_EXECUTION_TIMEOUT" ? "timeout" : "failed", "error",
                   make_error_object(code, phase, check, message));
}

const Json& get_check_data(const Json& slots, std::string_view check) {
  return get_member(get_member(slots, check), "data");
}

bool is_pending(const Json& slots, const std::string& check) {
  return get_member(slots, check).is_null() || get_member(get_check_data(slots, check), "complete") == false;
}

void finish_evaluation(Evaluation& evaluation) {
  set_terminal_state(evaluation, std::ranges::any_of(evaluation.slots, is_service_error) ? "failed" : "completed");
}

void finish_as_timed_out(Evaluation& evaluation) {
  const std::string check = find_pending_check(evaluation);
  if (!get_check_data(evaluation.slots, check).is_null()) {
    evaluation.slots[check]["data"]["termination_reason"] = "timeout";
  } else if (!check.empty()) {
    const char* activity = evaluation.attempt_id.empty() ? "it waited for a worker" : "this check ran";
    evaluation.slots[check] =
        make_failed_slot(check, "DEADLINE_EXCEEDED", std::format("the deadline passed while {}", activity));
  }
  set_terminal_state(evaluation, "timed_out");
}

void finish_as_failed(Evaluation& evaluation, const std::string& code, const std::string& message) {
  if (const std::string check = find_pending_check(evaluation); !check.empty()) {
    evaluation.slots[check] = make_failed_slot(check, code, message);
  }
  finish_evaluation(evaluation);
}

std::expected<void, std::string> check_evidence(const Evaluation& source, const Evaluation& evaluation,
                                                double max_age_hours) {
  const Json& data = get_check_data(source.slots, "correctness");
  if (source.state != "completed" || get_member(data, "outcome") != "correct") {
    return std::unexpected("that evaluation did not complete with the outcome correct");
  }
  if (data.contains("reused_from"))
    return std::unexpected("that evaluation reused another evaluation's verdict; name the original evaluation");
  if (source.subject_digest != evaluation.subject_digest) {
    return std::unexpected("that evaluation had another problem, seed, candidate or non_compute");
  }
  // The gate's algorithms are part of the build.
  if (get_member(source.provenance, "evaluator_build") != get_member(evaluation.provenance, "evaluator_build")) {
    return std::unexpected("that evaluation was run by another build of the service");
  }
  if (static_cast<double>(get_unix_milliseconds() - source.started) >= max_age_hours * 3600e3) {
    return std::unexpected(std::format("that evaluation started over {:g} hours ago", max_age_hours));
  }
  return {};
}

}  // namespace kg::service
