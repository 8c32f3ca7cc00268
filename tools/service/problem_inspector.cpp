#include "tools/service/problem_inspector.h"

#include "harness/pool/worker_pool.h"
#include "harness/sandbox/sandbox_launcher.h"
#include "tools/service/api_error.h"
#include "tools/service/attempt.h"
#include "tools/service/digest.h"
#include "tools/service/log.h"

#include <algorithm>
#include <format>

namespace kg::service {
namespace {

// In seconds. It must stay below the client's HTTP timeout of 30 s.
constexpr double inspection_timeout = 15;
constexpr std::size_t max_cached_reports = 64, max_cached_report_bytes = std::size_t{256} << 10U;

}  // namespace

ProblemInspector::ProblemInspector(const Settings& settings, std::stop_token stop)
    : thread_([this, &settings, stop = std::move(stop)] { process_tasks(settings, stop); }) {}

bool ProblemInspector::wait_until_started(double seconds) {
  if (started_.wait_for(std::chrono::duration<double>(seconds)) != std::future_status::ready) return false;
  started_.get();
  return true;
}

void ProblemInspector::process_tasks(const Settings& settings, const std::stop_token& stop) {
  SandboxSettings sandbox_settings = settings.sandbox;
  sandbox_settings.spare_count = 1;
  WorkerPool pool({.config = {.device = "cpu"}, .on_output = [](std::string_view) {}},
                  make_sandbox_launcher(make_shared_device_launcher(1), std::move(sandbox_settings)));
  std::optional<WorkerLease> lease;
  try {
    lease.emplace(pool.acquire_started_worker());
  } catch (const std::exception&) {
    starting_.set_exception(std::current_exception());
    return;
  }
  SandboxClient sandbox(lease->get_client());
  is_live_ = true;
  starting_.set_value();
  std::unique_lock lock(mutex_);
  while (has_task_.wait(lock, stop, [&] { return !tasks_.empty(); })) {
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task(sandbox);
    sandbox.end_evaluation();
    lock.lock();
  }
}

std::optional<Json> ProblemInspector::find_cached_report(const std::string& digest) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(report_cache_, digest, [](const auto& entry) { return entry.first; });
  return found == report_cache_.end() ? std::nullopt : std::optional(Json::parse(found->second));
}

Json ProblemInspector::inspect_problem(SandboxClient& sandbox, const Problem& problem, const std::string& digest) {
  if (std::optional<Json> report = find_cached_report(digest)) return std::move(*report);
  for (bool is_last_attempt = false;; is_last_attempt = true) {
    try {
      sandbox.begin_evaluation(make_problem_files(problem), nullptr);
      Json report =
          sandbox.call_function("kernelgate.problems.submitted:inspect_submission", nullptr, inspection_timeout);
      std::string text = dump_json(report);
      const std::scoped_lock lock(mutex_);
      if (text.size() <= max_cached_report_bytes) report_cache_.emplace_back(digest, std::move(text));
      if (report_cache_.size() > max_cached_reports) report_cache_.pop_front();
      return report;
    } catch (const std::exception& error) {
      const auto* problem_error = dynamic_cast<const ProblemError*>(&error);
      if (problem_error != nullptr && !is_external_kill(*problem_error)) {
        throw make_invalid_request_error(std::format("the problem cannot be read: {}", error.what()));
      }
      log_message(std::format("reading a problem: {}", error.what()));
      if (is_last_attempt) throw make_not_ready_error("the worker that reads problems is down");
    }
  }
}

Json ProblemInspector::get_input_shapes(const Problem& problem) {
  // Covers the submitted text, because the loader also validates fields that the problem's own digest omits.
  const std::string digest = compute_sha256(dump_json(make_problem_files(problem)));
  std::optional<Json> report = find_cached_report(digest);
  if (!report) {
    Task task([&](SandboxClient& sandbox) { return inspect_problem(sandbox, problem, digest); });
    std::future<Json> result = task.get_future();
    {
      const std::scoped_lock lock(mutex_);
      tasks_.push_back(std::move(task));
    }
    has_task_.notify_one();
    report = result.get();
  }
  if (report->contains("mistake")) throw make_invalid_request_error(report->at("mistake"));
  return std::move(report->at("input_shapes"));
}

}  // namespace kg::service
