#include "tools/service/admission.h"

#include "tools/service/api_error.h"
#include "tools/service/digest.h"
#include "tools/service/provenance.h"
#include "tools/service/timestamp.h"

#include <format>

namespace kg::service {

std::optional<Evaluation> Admission::find_duplicate_or_check_quotas(const Evaluation& evaluation) {
  if (std::optional<Evaluation> earlier = store_->find_by_key(evaluation.caller, evaluation.key)) {
    if (earlier->request_digest == evaluation.request_digest) return earlier;
    throw ApiError(409, "IDEMPOTENCY_CONFLICT", "admission", "this Idempotency-Key was used for a different request");
  }
  const Store::Usage usage = store_->get_usage(evaluation.caller, evaluation.session, get_unix_milliseconds() - 60'000);
  const auto throw_quota_error = [](const char* subject, std::int64_t limit) {
    throw ApiError(413, "LIMIT_EXCEEDED", "request",
                   std::format("this {} has reached its limit of {} unfinished evaluations", subject, limit));
  };
  if (usage.unfinished >= settings_->unfinished_per_caller)
    throw_quota_error("caller", settings_->unfinished_per_caller);
  if (!evaluation.session.empty() && usage.unfinished_in_session >= settings_->unfinished_per_session) {
    throw_quota_error("session", settings_->unfinished_per_session);
  }
  if (usage.recent >= settings_->per_minute) {
    throw ApiError(
        429, "RATE_LIMITED", "admission",
        std::format("this caller has reached its limit of {} new evaluations a minute", settings_->per_minute));
  }
  return std::nullopt;
}

Evaluation Admission::find_evidence(const std::string& id, const Evaluation& evaluation) {
  std::optional<Evaluation> source = store_->find_evaluation(id);
  if (!source || source->caller != evaluation.caller)
    throw make_invalid_request_error("correctness_from: no such evaluation");
  const auto validity = check_evidence(*source, evaluation, settings_->evidence_hours);
  if (!validity) throw make_invalid_request_error("correctness_from: " + validity.error());
  return std::move(*source);
}

AdmissionResult Admission::admit_submission(Submission submission) {
  EvaluationInput input{.request = std::move(submission.request)};
  const Request& request = input.request;
  const Digests digests = compute_digests(request);
  Evaluation evaluation{
      .id = "ev_" + generate_random_hex(32),
      .caller = submission.caller,
      .session = submission.session.empty() && !submission.key.empty() ? "default" : submission.session,
      .key = submission.key,
      .request_digest = digests.request,
      .reference_digest = digests.problem,
      .subject_digest = digests.subject,
      .checks = request.checks,
      .labels = request.labels,
      .provenance = make_provenance(nullptr)};
  // Checked before the slow steps, so that duplicates and rejections are cheap, and again after them, because the lock
  // is released meanwhile.
  std::unique_lock lock(mutex_);
  if (auto earlier = find_duplicate_or_check_quotas(evaluation)) return {std::move(*earlier), false};
  lock.unlock();

  if (!request.correctness_from.empty()) {
    evaluation.required_device = input.source.emplace(find_evidence(request.correctness_from, evaluation)).device;
  }
  workers_->require_labels(request.labels);
  input.input_shapes = inspector_->get_input_shapes(request.problem);

  lock.lock();
  if (auto earlier = find_duplicate_or_check_quotas(evaluation)) return {std::move(*earlier), false};
  evaluation.created = evaluation.updated = get_unix_milliseconds();
  evaluation.deadline = evaluation.created + (1000 * request.deadline_seconds);
  queue_->add_evaluation(evaluation, input);
  return {std::move(evaluation)};
}

}  // namespace kg::service
