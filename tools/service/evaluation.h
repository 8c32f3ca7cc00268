#pragma once
// The stored record of an evaluation, and its representation in responses.

#include "tools/service/request.h"
#include "tools/service/timestamp.h"

#include <expected>

namespace kg::service {

struct Evaluation {
  std::string id, caller, session, key;  ///< `session` and `key` may be empty.
  std::string request_digest, reference_digest, subject_digest;
  std::vector<std::string> checks, labels;
  std::string required_device;  ///< The device that ran the evaluation named by `correctness_from`.

  std::string state = "queued";
  std::int64_t revision = 1, progress_revision = 0;
  UnixMilliseconds created = 0, updated = 0, started = 0, finished = 0, deadline = 0;

  std::int64_t attempts = 0;
  std::string attempt_id;  ///< Empty while no worker is running the evaluation.
  std::string active_check;
  Json slots = Json::object();  ///< The result of each finished check, by name.
  Json provenance;
  std::string device, environment_digest;

  [[nodiscard]] bool is_terminal() const { return finished != 0; }

  using described = void;
  static void visit_fields(auto& self, auto&& field) {
    field("id", self.id);
    field("caller", self.caller);
    field("session", self.session);
    field("key", self.key);
    field("request_digest", self.request_digest);
    field("reference_digest", self.reference_digest);
    field("subject_digest", self.subject_digest);
    field("checks", self.checks);
    field("labels", self.labels);
    field("wanted_device", self.required_device);
    field("state", self.state);
    field("revision", self.revision);
    field("progress_revision", self.progress_revision);
    field("created", self.created);
    field("updated", self.updated);
    field("started", self.started);
    field("finished", self.finished);
    field("deadline", self.deadline);
    field("attempts", self.attempts);
    field("attempt_id", self.attempt_id);
    field("active_check", self.active_check);
    field("slots", self.slots);
    field("provenance", self.provenance);
    field("device", self.device);
    field("environment_digest", self.environment_digest);
  }
};

/// The input that a worker needs to run an evaluation. It contains the sources, and is deleted when the evaluation
/// finishes.
struct EvaluationInput {
  Request request;
  Json input_shapes;                 ///< Indexed by case.
  std::optional<Evaluation> source;  ///< The evaluation named by `correctness_from`.

  using described = void;
  static void visit_fields(auto& self, auto&& field) {
    field("request", self.request);
    field("input_shapes", self.input_shapes);
    field("source", self.source);
  }
};

[[nodiscard]] Json make_resource(const Evaluation& evaluation);
[[nodiscard]] Json make_progress(const Evaluation& evaluation);

[[nodiscard]] Json make_succeeded_slot(Json data);
[[nodiscard]] Json make_failed_slot(const std::string& check, const std::string& code, const std::string& message);

/// Returns the data of `check`, or null unless it has succeeded.
[[nodiscard]] const Json& get_check_data(const Json& slots, std::string_view check);
/// True if `check` has no result yet, or has timed only some of its cases.
[[nodiscard]] bool is_pending(const Json& slots, const std::string& check);

// These put `evaluation` in a terminal state, and give each unfinished check a result with the reason.
void finish_evaluation(Evaluation& evaluation);
void finish_as_timed_out(Evaluation& evaluation);
void finish_as_failed(Evaluation& evaluation, const std::string& code, const std::string& message);

/// Succeeds if the verdict of `source` can replace the correctness check of `evaluation`. Does not compare their
/// devices.
[[nodiscard]] std::expected<void, std::string> check_evidence(const Evaluation& source, const Evaluation& evaluation,
                                                              double max_age_hours);

}  // namespace kg::service
