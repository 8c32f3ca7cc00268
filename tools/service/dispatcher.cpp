#include "tools/service/dispatcher.h"

#include "harness/sandbox/sandbox_launcher.h"
#include "tools/service/api_error.h"
#include "tools/service/attempt.h"
#include "tools/service/log.h"
#include "tools/service/provenance.h"
#include "tools/service/strings.h"

#include <algorithm>
#include <format>

namespace kg::service {
namespace {

using WorkerStatuses = std::vector<WorkerStatus>;

constexpr std::chrono::seconds restart_delay{2};

// The states that the API reports. Disabled slots are omitted.
constexpr std::array<std::pair<WorkerState, const char*>, 5> worker_state_names{{
    {WorkerState::starting, "starting"},
    {WorkerState::idle, "idle"},
    {WorkerState::busy, "busy"},
    {WorkerState::restarting, "restarting"},
    {WorkerState::down, "down"},
}};

Labels normalize_labels(const std::vector<std::string>& texts) {
  Labels labels;
  for (const std::string& text : texts) labels.insert(normalize_label(text));
  return labels;
}

std::size_t count_live_workers(const WorkerStatuses& workers) {
  return count_workers(workers, {WorkerState::idle, WorkerState::busy});
}

std::size_t count_starting_workers(const WorkerStatuses& workers) {
  return count_workers(workers, {WorkerState::starting});
}

WorkerOptions make_sandbox_options(const std::string& device, std::stop_token stop) {
  return {.config = {.device = device},
          .on_poll =
              [stop = std::move(stop)] {
                if (stop.stop_requested()) throw Interrupted();
              },
          // The output of submitted code belongs to its caller, and must stay out of the service's log.
          .on_output = [](std::string_view) {}};
}

void sleep_unless_stopped(std::chrono::seconds duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, duration, [] { return false; });
}

}  // namespace

Dispatcher::Dispatcher(const Settings& settings, Store& store, Queue& queue, std::stop_token stop)
    : settings_(&settings),
      store_(&store),
      queue_(&queue),
      stop_(std::move(stop)),
      pool_(make_sandbox_options(settings.device, stop_),
            make_sandbox_launcher(make_worker_launcher(settings.device, settings.slurm), settings.sandbox),
            normalize_labels(settings.labels)) {
  start_threads();
}

void Dispatcher::start_threads() {
  const std::size_t slot_count = pool_.list_workers().size();
  const std::scoped_lock lock(threads_mutex_);
  while (threads_.size() < slot_count) threads_.emplace_back([this] { run_thread(); });
}

void Dispatcher::join_threads() {
  for (std::size_t index = 0;; ++index) {
    std::unique_lock lock(threads_mutex_);
    if (index == threads_.size()) return;
    std::jthread& thread = threads_[index];
    lock.unlock();
    thread.join();
  }
}

void Dispatcher::run_thread() {
  WorkerLease lease = pool_.acquire_worker();
  for (bool is_first_start = true; !stop_.stop_requested();) {
    try {
      const bool has_labels = lease.start_worker();
      is_first_start = false;
      // The first worker reports how many GPUs there are.
      start_threads();
      if (!has_labels) return;
      process_evaluations(lease);
      lease.stop_worker();
    } catch (const Interrupted&) {
      break;
    } catch (const std::exception& error) {
      // `wait_until_started` reports the failure of the first start.
      if (!std::exchange(is_first_start, false)) {
        log_message(std::format("the worker for {} is down: {}", lease.get_device(), error.what()));
      }
      lease.record_failure(error.what());
      sleep_unless_stopped(restart_delay, stop_);
    }
  }
  lease.stop_worker();
}

void Dispatcher::process_evaluations(WorkerLease& lease) {
  const WorkerDescription& worker = lease.get_description();
  log_message(std::format("a worker is ready on {} ({})", worker.identity.device, worker.identity.device_id));
  const auto is_eligible = [&](const Evaluation& evaluation) { return can_run_evaluation(worker, evaluation); };
  const auto record_provenance = [&](Evaluation& evaluation) {
    evaluation.provenance = make_provenance(worker.environment);
    evaluation.device = worker.identity.device_id;
    evaluation.environment_digest = compute_environment_digest(worker.environment);
  };
  while (!stop_.stop_requested()) {
    const auto evaluation = queue_->claim_evaluation(is_eligible, record_provenance);
    if (!evaluation) continue;
    lease.set_busy(true);
    lease.set_deadline(std::chrono::system_clock::time_point(std::chrono::milliseconds(evaluation->deadline)));
    const bool is_usable = attempt_evaluation(lease, *evaluation);
    lease.set_deadline(std::nullopt);
    // An expired deadline may have killed the host. Restarting it here keeps the start out of the next attempt's time,
    // and refreshes the description, since Slurm may choose another device.
    if (!is_usable || get_unix_milliseconds() >= evaluation->deadline) return;
    SandboxClient(lease.get_client()).end_evaluation();
    lease.set_busy(false);
  }
}

bool Dispatcher::can_run_evaluation(const WorkerDescription& worker, const Evaluation& evaluation) {
  if (!find_missing_labels(worker.labels, normalize_labels(evaluation.labels)).empty()) return false;
  const std::string& device_id = evaluation.required_device;
  if (device_id.empty() || device_id == worker.identity.device_id) return true;
  // If the pool no longer has that device, any worker may take the evaluation and report the mismatch.
  return std::ranges::none_of(pool_.list_workers(), [&](const WorkerStatus& other) {
    return other.state == WorkerState::starting ||
           (other.state != WorkerState::disabled && other.description.identity.device_id == device_id);
  });
}

bool Dispatcher::attempt_evaluation(WorkerLease& lease, const Evaluation& evaluation) {
  try {
    if (const auto input = store_->find_input(evaluation.id)) {
      SandboxClient sandbox(lease.get_client());
      const bool is_on_gpu = lease.get_description().labels.contains("cuda");
      run_attempt({*settings_, *store_, *queue_, sandbox, is_on_gpu}, evaluation, *input);
    }
  } catch (const Interrupted&) {
    // After its deadline, the queue concludes the evaluation with the checks that have finished.
    if (get_unix_milliseconds() < evaluation.deadline) queue_->requeue_attempt(evaluation);
  } catch (const AttemptLost& error) {
    queue_->record_lost_attempt(evaluation, error.code, error.what());
    return !pool_.is_remote();
  } catch (const HarnessError& error) {
    queue_->record_lost_attempt(evaluation, "WORKER_LOST", error.what());
    return false;
  } catch (const std::exception& error) {
    log_message(std::format("{}: {}", evaluation.id, error.what()));
    queue_->record_lost_attempt(evaluation, "INTERNAL", "the service met an unexpected fault");
    return false;
  }
  return true;
}

bool Dispatcher::wait_until_started(double seconds) {
  bool have_all_failed = false;
  const auto has_started = [&](const WorkerStatuses& workers) {
    have_all_failed = count_workers(workers, {WorkerState::down, WorkerState::disabled}) == workers.size();
    // Some Slurm workers may stay queued for hours.
    return count_starting_workers(workers) == 0 || (pool_.is_remote() && count_live_workers(workers) > 0);
  };
  if (!pool_.wait_for_workers(has_started, seconds)) return false;
  if (have_all_failed) throw UsageError(pool_.get_last_error());
  return true;
}

bool Dispatcher::has_live_worker() { return count_live_workers(pool_.list_workers()) > 0; }

void Dispatcher::require_labels(const std::vector<std::string>& labels) {
  // The client stops retrying a 503 within a third of a second, but a worker needs several seconds to start.
  constexpr double start_wait_seconds = 20;
  pool_.wait_for_workers([](const WorkerStatuses& all) { return count_starting_workers(all) < all.size(); },
                         start_wait_seconds);
  const WorkerStatuses workers = pool_.list_workers();
  const Labels required_labels = normalize_labels(labels);
  std::vector<Labels> known_labels;
  for (const auto& [state, description] : workers) {
    if (description.labels.empty() || state == WorkerState::disabled) continue;
    if (state != WorkerState::down && find_missing_labels(description.labels, required_labels).empty()) return;
    known_labels.push_back(description.labels);
  }
  const auto match = check_label_match(known_labels, required_labels, "worker");
  if (match) throw make_not_ready_error("every worker that could run this is down");
  if (known_labels.empty() || count_starting_workers(workers) > 0) throw make_not_ready_error(match.error() + " yet");
  throw make_invalid_request_error(std::format("labels: {}; GET /version lists the workers", match.error()));
}

Metrics::Counts Dispatcher::count_workers_by_state() {
  const WorkerStatuses workers = pool_.list_workers();
  Metrics::Counts counts;
  for (const auto& [state, name] : worker_state_names) {
    counts[name] = static_cast<std::int64_t>(count_workers(workers, {state}));
  }
  return counts;
}

Json Dispatcher::describe_workers() {
  Json workers = Json::array();
  for (const auto& [state, description] : pool_.list_workers()) {
    const auto entry = std::ranges::find(worker_state_names, state, &std::pair<WorkerState, const char*>::first);
    if (entry == worker_state_names.end()) continue;
    workers.push_back({{"device", to_nullable_string(description.identity.device)},
                       {"state", entry->second},
                       {"labels", description.labels}});
  }
  return workers;
}

}  // namespace kg::service
