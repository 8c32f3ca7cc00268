#pragma once
// The pool that leases workers to sweeps, two-build runs, the service, the matrix and `isolate=True`.

#include "harness/pool/worker_launcher.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <span>

namespace kg {

enum class WorkerState : std::uint8_t {
  starting,  ///< No worker has opened its device in this slot yet.
  idle,
  busy,
  restarting,  ///< The last worker was stopped, and the next one has not opened its device yet.
  down,        ///< The last worker failed.
  disabled,    ///< The slot is not leased again, for example because its device lacks the pool's labels.
};

struct WorkerStatus {
  WorkerState state = WorkerState::starting;
  WorkerDescription description;  ///< Of the last worker that opened its device. Empty while `starting`.
};

/// Where the workers of a run are placed: `--slurm` and `--label`.
struct WorkerPlacement {
  int slurm_worker_count = 0;  ///< 0: the workers run on this machine.
  Labels labels;               ///< Required of every worker.
};

class WorkerPool;
struct WorkerSlot;

/// Exclusive use of one slot of a pool, which holds one worker at a time. Not thread-safe. When the lease is destroyed,
/// the worker keeps running, and the same thread can acquire it again.
class WorkerLease {
 public:
  WorkerLease(WorkerLease&& other) noexcept;
  WorkerLease& operator=(WorkerLease&&) = delete;
  ~WorkerLease();

  /// Valid until the worker is stopped. Opens no device, so it can be used for the catalogue of any machine.
  [[nodiscard]] WorkerClient& get_client();
  WorkerClient* operator->() { return &get_client(); }

  /// The `WorkerConfig::device` of this slot.
  [[nodiscard]] std::string get_device() { return get_client().get_process().get_options().config.device; }

  /// Starts a worker unless one is running, and waits until it has opened its device. A remote worker that lacks the
  /// lease's labels is replaced, which waits for as long as Slurm queues it. If a local device lacks the pool's labels,
  /// disables the slot and returns false.
  [[nodiscard]] bool start_worker();

  /// Requires that `start_worker` has returned true.
  [[nodiscard]] const WorkerDescription& get_description() const;

  /// Ends the worker, which frees its device or its Slurm allocation. The next use of the slot starts another one.
  void stop_worker();
  /// Stops the worker after WorkerLost, and keeps later workers off its node.
  void discard_lost_worker();
  /// Stops the worker, sets the state `down`, and records `error` for `WorkerPool::get_last_error`.
  void record_failure(std::string error);
  /// Stops the worker, and sets the state `disabled`.
  void disable_slot();

  void set_busy(bool is_busy);
  /// From `deadline` on, waiting for the worker kills it and throws Interrupted. std::nullopt removes the deadline.
  void set_deadline(std::optional<std::chrono::system_clock::time_point> deadline);

 private:
  friend class WorkerPool;
  WorkerLease(WorkerPool& pool, WorkerSlot& slot, Labels required_labels);

  void refresh_description();
  void close_client(WorkerState next_state);

  WorkerPool* pool_;
  WorkerSlot* slot_;  ///< Null after a move.
  Labels required_labels_;
};

struct FunctionCall {
  WorkerLease* lease;
  CallRequest request;
};

/// Thread-safe. The pool must outlive its leases. A worker is killed when the thread that started it exits, so a slot
/// with a worker is only leased to that thread.
class WorkerPool {
 public:
  /// Starts no worker. The callbacks of `options` are called from the threads that hold leases. Every worker must have
  /// `required_labels`: throws UsageError if `launcher` knows that none can.
  WorkerPool(WorkerOptions options, std::unique_ptr<WorkerLauncher> launcher, Labels required_labels = {});
  ~WorkerPool();
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  /// Leases a slot, without waiting for its worker: the first one that holds a worker of this thread, or else the first
  /// empty one. Slurm chooses a node that has `labels`; on this machine, kernels that need them are `unsupported`
  /// instead. Throws HarnessError if no slot is available.
  [[nodiscard]] WorkerLease acquire_worker(const Labels& labels = {});

  /// Leases and starts the first worker that has the pool's labels. Throws UsageError if no local device has them.
  [[nodiscard]] WorkerLease acquire_started_worker();

  /// Runs the calls in parallel, each on its own lease, and returns their outcomes in order. `timeout` is as for
  /// `WorkerClient::finish_call`. If `on_poll` throws, the workers whose calls have not finished are killed.
  [[nodiscard]] std::vector<RequestOutcome> call_functions(std::span<const FunctionCall> calls, double timeout);

  /// Stops the workers that this thread started and does not currently lease.
  void stop_idle_workers();
  /// Closes the input of every worker, so that they exit concurrently. No request may follow.
  void begin_shutdown() noexcept;
  /// While set, waiting for any worker kills it and throws Interrupted.
  void set_cancelled(bool is_cancelled) { is_cancelled_ = is_cancelled; }

  /// Fails with the reason if no Slurm node has both `labels` and the pool's labels.
  [[nodiscard]] std::expected<void, std::string> check_labels(const Labels& labels) const;
  [[nodiscard]] bool is_remote() const { return launcher_->is_remote(); }
  [[nodiscard]] const WorkerOptions& get_options() const { return options_; }

  /// One for each slot. With one worker per GPU, there is a single slot until a worker has reported the GPU count.
  [[nodiscard]] std::vector<WorkerStatus> list_workers();
  /// Waits until `predicate` accepts the result of `list_workers`. Returns false after `timeout` seconds.
  bool wait_for_workers(const std::function<bool(const std::vector<WorkerStatus>&)>& predicate, double timeout);
  /// The reason for the most recent failure or label mismatch.
  [[nodiscard]] std::string get_last_error();

 private:
  friend class WorkerLease;

  // These require `mutex_`.
  void add_slots(std::size_t gpu_count);
  [[nodiscard]] WorkerSlot* find_available_slot();
  [[nodiscard]] std::vector<WorkerStatus> collect_statuses() const;

  WorkerOptions options_;
  std::unique_ptr<WorkerLauncher> launcher_;
  Labels required_labels_;
  std::atomic<bool> is_cancelled_ = false;

  std::mutex mutex_;
  std::condition_variable state_changed_;
  std::set<std::string> lost_nodes_;
  std::vector<Labels> mismatched_labels_;  ///< Those of each local device that lacks `required_labels_`.
  std::string last_error_;
  std::vector<std::unique_ptr<WorkerSlot>> slots_;
};

/// The number of `workers` that are in one of `states`.
[[nodiscard]] std::size_t count_workers(const std::vector<WorkerStatus>& workers,
                                        std::initializer_list<WorkerState> states);

}  // namespace kg
