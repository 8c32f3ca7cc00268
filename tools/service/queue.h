#pragma once
// Assigns evaluations to workers, and ensures that each finishes exactly once. All evaluation state is in the store.

#include "tools/service/metrics.h"
#include "tools/service/store.h"

#include <condition_variable>

namespace kg::service {

/// Thread-safe.
class Queue {
 public:
  using Change = std::function<void(Evaluation&)>;

  /// Requeues the evaluations that were running when the previous server was killed.
  Queue(Store& store, Metrics& metrics);

  void add_evaluation(const Evaluation& evaluation, const EvaluationInput& input);

  /// Starts an attempt at the oldest eligible evaluation of the least recently served caller, and applies `start` to
  /// it. If none is eligible, waits up to a second for new work and returns std::nullopt.
  [[nodiscard]] std::optional<Evaluation> claim_evaluation(const std::function<bool(const Evaluation&)>& is_eligible,
                                                           const Change& start);

  /// Applies `change`. Returns false, without applying it, if `attempt` is no longer the evaluation's current attempt.
  bool update_attempt(const Evaluation& attempt, const Change& change);
  /// Requeues the evaluation, or fails it with `code` if it has reached the maximum number of attempts.
  void record_lost_attempt(const Evaluation& attempt, const std::string& code, const std::string& cause);
  /// Requeues the evaluation without counting `attempt`. Used when the server shuts down.
  void requeue_attempt(const Evaluation& attempt);

  void expire_overdue_evaluations();
  /// Wakes every thread that waits in `claim_evaluation`.
  void notify_workers();

  /// Returns the evaluation when it has finished, or its current state after `seconds`.
  [[nodiscard]] std::optional<Evaluation> wait_until_finished(const std::string& id, double seconds);

 private:
  std::optional<Evaluation> update_evaluation(const std::string& id, const std::function<bool(Evaluation&)>& change);

  Store* store_;
  Metrics* metrics_;

  std::mutex claim_mutex_;
  std::condition_variable has_work_;
  std::map<std::string, std::int64_t> last_claim_by_caller_;
  std::int64_t claim_count_ = 0;

  std::mutex waiters_mutex_;
  std::multimap<std::string, std::condition_variable*> waiters_;
};

}  // namespace kg::service
