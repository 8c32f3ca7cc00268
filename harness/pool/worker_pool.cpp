#include "harness/pool/worker_pool.h"

#include <algorithm>
#include <format>
#include <future>
#include <thread>

namespace kg {

struct WorkerSlot {
  std::size_t index = 0;

  // Written under the pool's mutex.
  WorkerStatus status;
  bool is_leased = false;
  std::thread::id last_thread;  ///< That of the last lease.

  // Used only by the holder of the lease.
  Labels launch_labels;                               ///< Those that `client` was launched with.
  std::optional<std::size_t> described_launch_count;  ///< The client's launch count when `status` was fetched.
  std::optional<std::chrono::system_clock::time_point> deadline;
  bool is_closing = false;
  std::unique_ptr<WorkerClient> client;  ///< Declared last: its destructor polls, which reads the members above.
};

WorkerLease::WorkerLease(WorkerPool& pool, WorkerSlot& slot, Labels required_labels)
    : pool_(&pool), slot_(&slot), required_labels_(std::move(required_labels)) {
  slot.is_leased = true;
  slot.last_thread = std::this_thread::get_id();
}

WorkerLease::WorkerLease(WorkerLease&& other) noexcept
    : pool_(other.pool_),
      slot_(std::exchange(other.slot_, nullptr)),
      required_labels_(std::move(other.required_labels_)) {}

WorkerLease::~WorkerLease() {
  if (slot_ == nullptr) return;
  slot_->deadline.reset();
  const std::scoped_lock lock(pool_->mutex_);
  slot_->is_leased = false;
}

WorkerClient& WorkerLease::get_client() {
  if (slot_->client) return *slot_->client;
  LaunchRequest request{.slot_index = slot_->index, .required_labels = required_labels_};
  request.required_labels.insert(pool_->required_labels_.begin(), pool_->required_labels_.end());
  {
    const std::scoped_lock lock(pool_->mutex_);
    request.lost_nodes = pool_->lost_nodes_;
  }
  WorkerOptions options = pool_->launcher_->configure_worker(pool_->options_, request);
  options.on_poll = [pool = pool_, slot = slot_] {
    if (pool->options_.on_poll) pool->options_.on_poll();
    const bool is_overdue = slot->deadline && std::chrono::system_clock::now() >= *slot->deadline;
    // A worker that is exiting is not killed, which would leave a failed job in Slurm's accounting.
    if ((pool->is_cancelled_ || is_overdue) && !slot->is_closing) throw Interrupted();
  };
  slot_->launch_labels = std::move(request.required_labels);
  slot_->client = std::make_unique<WorkerClient>(std::move(options));
  return *slot_->client;
}

void WorkerLease::refresh_description() {
  const WorkerLauncher& launcher = *pool_->launcher_;
  WorkerClient& client = get_client();
  // srun may place a restarted worker on another node.
  const bool may_have_moved =
      launcher.is_remote() && slot_->described_launch_count != client.get_process().get_launch_count();
  if (slot_->described_launch_count && !may_have_moved) return;
  slot_->described_launch_count.reset();

  WorkerDescription description = launcher.describe_worker(client);
  description.labels = compute_worker_labels(description.identity, description.environment);
  description.labels.merge(launcher.get_node_labels(description.identity.node));
  if (launcher.is_remote()) description.labels.insert(slot_->launch_labels.begin(), slot_->launch_labels.end());
  slot_->described_launch_count = client.get_process().get_launch_count();

  const std::scoped_lock lock(pool_->mutex_);
  pool_->add_slots(description.identity.gpu_count);
  const bool has_labels = find_missing_labels(description.labels, pool_->required_labels_).empty();
  if (!has_labels) {
    pool_->mismatched_labels_.push_back(description.labels);
    pool_->last_error_ =
        "--label: " +
        check_label_match(pool_->mismatched_labels_, pool_->required_labels_, "device of this machine").error();
  }
  slot_->status = {has_labels ? WorkerState::idle : WorkerState::disabled, std::move(description)};
  pool_->state_changed_.notify_all();
}

bool WorkerLease::start_worker() {
  refresh_description();
  if (pool_->is_remote() && !find_missing_labels(get_description().labels, required_labels_).empty()) {
    stop_worker();
    refresh_description();
  }
  if (slot_->status.state != WorkerState::disabled) return true;
  disable_slot();
  return false;
}

const WorkerDescription& WorkerLease::get_description() const { return slot_->status.description; }

void WorkerLease::close_client(WorkerState next_state) {
  {
    const std::scoped_lock lock(pool_->mutex_);
    slot_->status.state = next_state;
    pool_->state_changed_.notify_all();
  }
  slot_->described_launch_count.reset();
  slot_->is_closing = true;
  slot_->client.reset();
  slot_->is_closing = false;
}

void WorkerLease::stop_worker() {
  const WorkerState state = slot_->status.state;
  close_client(state == WorkerState::idle || state == WorkerState::busy ? WorkerState::restarting : state);
}

void WorkerLease::discard_lost_worker() {
  if (slot_->described_launch_count) {
    const std::scoped_lock lock(pool_->mutex_);
    pool_->lost_nodes_.insert(get_description().identity.node);
  }
  stop_worker();
}

void WorkerLease::record_failure(std::string error) {
  {
    const std::scoped_lock lock(pool_->mutex_);
    pool_->last_error_ = std::move(error);
  }
  close_client(WorkerState::down);
}

void WorkerLease::disable_slot() { close_client(WorkerState::disabled); }

void WorkerLease::set_busy(bool is_busy) {
  const std::scoped_lock lock(pool_->mutex_);
  slot_->status.state = is_busy ? WorkerState::busy : WorkerState::idle;
  pool_->state_changed_.notify_all();
}

void WorkerLease::set_deadline(std::optional<std::chrono::system_clock::time_point> deadline) {
  slot_->deadline = deadline;
}

WorkerPool::WorkerPool(WorkerOptions options, std::unique_ptr<WorkerLauncher> launcher, Labels required_labels)
    : options_(std::move(options)), launcher_(std::move(launcher)), required_labels_(std::move(required_labels)) {
  if (const auto result = check_labels({}); !result) throw UsageError("--label: " + result.error());
  add_slots(0);
}

WorkerPool::~WorkerPool() { begin_shutdown(); }

void WorkerPool::add_slots(std::size_t gpu_count) {
  while (slots_.size() < launcher_->get_slot_count(gpu_count)) {
    slots_.push_back(std::make_unique<WorkerSlot>());
    slots_.back()->index = slots_.size() - 1;
  }
}

WorkerSlot* WorkerPool::find_available_slot() {
  WorkerSlot* empty_slot = nullptr;
  for (const auto& slot : slots_) {
    if (slot->is_leased || slot->status.state == WorkerState::disabled) continue;
    if (slot->client && slot->last_thread == std::this_thread::get_id()) return slot.get();
    if (!slot->client && empty_slot == nullptr) empty_slot = slot.get();
  }
  return empty_slot;
}

WorkerLease WorkerPool::acquire_worker(const Labels& labels) {
  const std::scoped_lock lock(mutex_);
  WorkerSlot* slot = find_available_slot();
  if (slot == nullptr) throw HarnessError(std::format("none of the {} worker slots is available", slots_.size()));
  return {*this, *slot, labels};
}

WorkerLease WorkerPool::acquire_started_worker() {
  for (;;) {
    WorkerLease lease = acquire_worker();
    if (lease.start_worker()) return lease;
    const std::scoped_lock lock(mutex_);
    if (find_available_slot() == nullptr) throw UsageError(last_error_);
  }
}

std::vector<RequestOutcome> WorkerPool::call_functions(std::span<const FunctionCall> calls, double timeout) {
  std::vector<std::future<RequestOutcome>> futures;
  try {
    for (const auto& [lease, request] : calls) {
      // Sent from this thread, because a worker that this starts must outlive the thread that waits for it.
      WorkerClient& client = lease->get_client();
      client.begin_call(request);
      futures.push_back(std::async(std::launch::async, &WorkerClient::finish_call, &client, timeout));
    }
    std::vector<RequestOutcome> outcomes;
    for (std::future<RequestOutcome>& future : futures) {
      // Python runs its signal handlers only when the main thread polls.
      while (future.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
        if (options_.on_poll) options_.on_poll();
      }
      outcomes.push_back(future.get());
    }
    return outcomes;
  } catch (...) {
    set_cancelled(true);
    futures.clear();  // Joins the threads.
    set_cancelled(false);
    throw;
  }
}

void WorkerPool::stop_idle_workers() {
  for (;;) {
    std::unique_lock lock(mutex_);
    WorkerSlot* slot = find_available_slot();
    if (slot == nullptr || !slot->client) return;
    WorkerLease lease(*this, *slot, {});
    lock.unlock();
    lease.stop_worker();
  }
}

void WorkerPool::begin_shutdown() noexcept {
  for (const auto& slot : slots_) {
    if (slot->client) slot->client->get_process().close_input();
  }
}

std::expected<void, std::string> WorkerPool::check_labels(const Labels& labels) const {
  Labels all_labels = labels;
  all_labels.insert(required_labels_.begin(), required_labels_.end());
  return launcher_->check_labels(all_labels);
}

std::vector<WorkerStatus> WorkerPool::collect_statuses() const {
  std::vector<WorkerStatus> statuses;
  statuses.reserve(slots_.size());
  for (const auto& slot : slots_) statuses.push_back(slot->status);
  return statuses;
}

std::vector<WorkerStatus> WorkerPool::list_workers() {
  const std::scoped_lock lock(mutex_);
  return collect_statuses();
}

bool WorkerPool::wait_for_workers(const std::function<bool(const std::vector<WorkerStatus>&)>& predicate,
                                  double timeout) {
  std::unique_lock lock(mutex_);
  return state_changed_.wait_for(lock, std::chrono::duration<double>(timeout),
                                 [&] { return predicate(collect_statuses()); });
}

std::string WorkerPool::get_last_error() {
  const std::scoped_lock lock(mutex_);
  return last_error_;
}

std::size_t count_workers(const std::vector<WorkerStatus>& workers, std::initializer_list<WorkerState> states) {
  return std::ranges::count_if(workers,
                               [&](const WorkerStatus& worker) { return std::ranges::contains(states, worker.state); });
}

}  // namespace kg
