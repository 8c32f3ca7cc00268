#include "tools/service/queue.h"

#include "support/error.h"
#include "tools/service/digest.h"
#include "tools/service/log.h"
#include "tools/service/strings.h"
#include "tools/service/timestamp.h"

#include <algorithm>
#include <format>

namespace kg::service {
namespace {

constexpr std::int64_t max_attempt_count = 3;

// The state remains `running`, so that callers never see it move backwards.
void reset_attempt(Evaluation& evaluation) {
  evaluation.attempt_id.clear();
  evaluation.active_check.clear();
  evaluation.slots = Json::object();
}

}  // namespace

Queue::Queue(Store& store, Metrics& metrics) : store_(&store), metrics_(&metrics) {
  expire_overdue_evaluations();
  for (const Evaluation& evaluation : store.list_unfinished()) {
    if (!evaluation.attempt_id.empty()) record_lost_attempt(evaluation, "WORKER_LOST", "the server died");
  }
}

std::optional<Evaluation> Queue::update_evaluation(const std::string& id,
                                                   const std::function<bool(Evaluation&)>& change) {
  std::optional<Evaluation> evaluation = store_->update_evaluation(id, change);
  if (!evaluation || !evaluation->is_terminal()) return evaluation;
  for (const std::string& check : evaluation->checks) {
    metrics_->count_check(check, evaluation->slots[check]["status"].get<std::string>());
  }
  log_message(std::format("{} of {}: {}", id, evaluation->caller, evaluation->state));
  const std::scoped_lock lock(waiters_mutex_);
  for (auto [waiter, end] = waiters_.equal_range(id); waiter != end; ++waiter) waiter->second->notify_one();
  return evaluation;
}

void Queue::notify_workers() {
  const std::scoped_lock lock(claim_mutex_);
  has_work_.notify_all();
}

void Queue::add_evaluation(const Evaluation& evaluation, const EvaluationInput& input) {
  store_->insert_evaluation(evaluation, input);
  notify_workers();
}

std::optional<Evaluation> Queue::claim_evaluation(const std::function<bool(const Evaluation&)>& is_eligible,
                                                  const Change& start) {
  std::unique_lock lock(claim_mutex_);
  std::vector<Evaluation> waiting = store_->list_unfinished();
  std::erase_if(waiting,
                [&](const Evaluation& candidate) { return !candidate.attempt_id.empty() || !is_eligible(candidate); });
  if (waiting.empty()) {
    has_work_.wait_for(lock, std::chrono::seconds(1));
    return std::nullopt;
  }
  const Evaluation& next = *std::ranges::min_element(
      waiting, {}, [&](const Evaluation& candidate) { return last_claim_by_caller_[candidate.caller]; });
  last_claim_by_caller_[next.caller] = ++claim_count_;
  return update_evaluation(next.id, [&](Evaluation& evaluation) {
    evaluation.state = "running";
    if (evaluation.started == 0) evaluation.started = get_unix_milliseconds();
    ++evaluation.attempts;
    ++evaluation.progress_revision;
    evaluation.attempt_id = "at_" + generate_random_hex(32);
    evaluation.active_check = evaluation.checks.front();
    start(evaluation);
    return true;
  });
}

bool Queue::update_attempt(const Evaluation& attempt, const Change& change) {
  const auto apply_if_current = [&](Evaluation& evaluation) {
    if (evaluation.attempt_id != attempt.attempt_id) return false;
    ++evaluation.progress_revision;
    change(evaluation);
    return true;
  };
  return update_evaluation(attempt.id, apply_if_current).has_value();
}

void Queue::record_lost_attempt(const Evaluation& attempt, const std::string& code, const std::string& cause) {
  log_message(std::format("{} lost attempt {}: {}", attempt.id, attempt.attempts, clip_first_line(cause, 300)));
  metrics_->count_lost_attempt();
  update_attempt(attempt, [&](Evaluation& evaluation) {
    if (evaluation.attempts < max_attempt_count) return reset_attempt(evaluation);
    finish_as_failed(evaluation, code,
                     std::format("{} attempts were lost; cause of the last: {}", max_attempt_count, cause));
  });
  notify_workers();
}

void Queue::requeue_attempt(const Evaluation& attempt) {
  update_attempt(attempt, [](Evaluation& evaluation) {
    reset_attempt(evaluation);
    --evaluation.attempts;
  });
}

void Queue::expire_overdue_evaluations() {
  for (const Evaluation& overdue : store_->list_unfinished(get_unix_milliseconds())) {
    update_evaluation(overdue.id, [](Evaluation& evaluation) {
      finish_as_timed_out(evaluation);
      return true;
    });
  }
}

std::optional<Evaluation> Queue::wait_until_finished(const std::string& id, double seconds) {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  std::condition_variable ended;
  std::unique_lock lock(waiters_mutex_);
  for (bool is_late = false;;) {
    std::optional<Evaluation> evaluation = store_->find_evaluation(id);
    if (!evaluation || evaluation->is_terminal() || is_late) return evaluation;
    const auto entry = waiters_.emplace(id, &ended);
    is_late = ended.wait_until(lock, limit) == std::cv_status::timeout;
    waiters_.erase(entry);
  }
}

}  // namespace kg::service
