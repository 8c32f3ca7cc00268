#pragma once
// Validates a submission with the problem loader before it is accepted. This runs none of the submitted code.

#include "harness/sandbox/sandbox_client.h"
#include "tools/service/request.h"
#include "tools/service/settings.h"

#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

namespace kg::service {

/// Thread-safe. The loader runs in a sandboxed CPU worker, which a dedicated thread owns.
class ProblemInspector {
 public:
  ProblemInspector(const Settings& settings, std::stop_token stop);

  [[nodiscard]] bool is_live() const { return is_live_; }
  /// Returns false if the worker is still starting after `seconds`. Throws UsageError if it cannot start.
  bool wait_until_started(double seconds);

  /// Returns the input shapes of each case. Throws ApiError if `problem` is invalid or the worker is down.
  [[nodiscard]] Json get_input_shapes(const Problem& problem);

 private:
  using Task = std::packaged_task<Json(SandboxClient&)>;

  void process_tasks(const Settings& settings, const std::stop_token& stop);
  Json inspect_problem(SandboxClient& sandbox, const Problem& problem, const std::string& digest);
  [[nodiscard]] std::optional<Json> find_cached_report(const std::string& digest);

  std::atomic<bool> is_live_ = false;
  std::promise<void> starting_;
  std::shared_future<void> started_ = starting_.get_future();

  std::mutex mutex_;
  std::condition_variable_any has_task_;
  std::deque<Task> tasks_;
  /// Pairs of digest and report, oldest first. Callers submit one problem many times, with different candidates.
  std::deque<std::pair<std::string, std::string>> report_cache_;
  std::jthread thread_;
};

}  // namespace kg::service
