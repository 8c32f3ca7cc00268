#pragma once
// Runs one thread for each sandboxed worker of a pool. Each thread takes evaluations from the queue, one at a time.

#include "harness/pool/worker_pool.h"
#include "tools/service/queue.h"
#include "tools/service/settings.h"

#include <deque>
#include <stop_token>
#include <thread>

namespace kg::service {

/// Thread-safe.
class Dispatcher {
 public:
  /// Does not wait for the workers. Throws UsageError if no Slurm node has the operator's labels.
  Dispatcher(const Settings& settings, Store& store, Queue& queue, std::stop_token stop);

  /// Returns false if the first workers are still starting after `seconds`. Throws UsageError if none can start.
  bool wait_until_started(double seconds);
  /// Call after a stop has been requested. Returns once every running attempt has been requeued.
  void join_threads();

  [[nodiscard]] bool has_live_worker();
  /// Throws ApiError unless a worker that is live or restarting has `labels`.
  void require_labels(const std::vector<std::string>& labels);
  [[nodiscard]] Metrics::Counts count_workers_by_state();
  /// The device, labels and state of each worker, for GET /version.
  [[nodiscard]] Json describe_workers();

 private:
  /// Starts a thread for each slot of the pool that has none.
  void start_threads();
  void run_thread();
  /// Returns when the worker must be restarted, or a stop is requested.
  void process_evaluations(WorkerLease& lease);
  [[nodiscard]] bool can_run_evaluation(const WorkerDescription& worker, const Evaluation& evaluation);
  /// Returns false if the worker must be restarted.
  bool attempt_evaluation(WorkerLease& lease, const Evaluation& evaluation);

  const Settings* settings_;
  Store* store_;
  Queue* queue_;
  std::stop_token stop_;
  WorkerPool pool_;

  std::mutex threads_mutex_;
  std::deque<std::jthread> threads_;
};

}  // namespace kg::service
