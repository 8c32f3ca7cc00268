#pragma once
// Validates a submission, enforces the quotas, and queues the evaluation.

#include "tools/service/dispatcher.h"
#include "tools/service/problem_inspector.h"

namespace kg::service {

struct Submission {
  std::string caller, key, session;  ///< `key` and `session` may be empty.
  Request request;
};

struct AdmissionResult {
  Evaluation evaluation;
  bool is_new = true;
};

/// Thread-safe.
class Admission {
 public:
  Admission(const Settings& settings, Store& store, Queue& queue, Dispatcher& workers, ProblemInspector& inspector)
      : settings_(&settings), store_(&store), queue_(&queue), workers_(&workers), inspector_(&inspector) {}

  /// Throws ApiError and StoreError.
  [[nodiscard]] AdmissionResult admit_submission(Submission submission);

 private:
  /// Returns the earlier evaluation with the same idempotency key, if there is one. Otherwise throws ApiError if a
  /// quota is exceeded.
  [[nodiscard]] std::optional<Evaluation> find_duplicate_or_check_quotas(const Evaluation& evaluation);
  [[nodiscard]] Evaluation find_evidence(const std::string& id, const Evaluation& evaluation);

  const Settings* settings_;
  Store* store_;
  Queue* queue_;
  Dispatcher* workers_;
  ProblemInspector* inspector_;
  std::mutex mutex_;
};

}  // namespace kg::service
