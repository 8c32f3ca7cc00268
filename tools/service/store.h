#pragma once
// Stores evaluations, traces and cached baselines in one SQLite file.

#include "harness/history/database.h"
#include "tools/service/evaluation.h"

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

namespace kg::service {

/// The disk is full, or the database is corrupt.
struct StoreError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Thread-safe. All methods throw StoreError.
class Store {
 public:
  static constexpr int format = 1;

  /// Throws UsageError if `file` is not a store, or has another format version.
  explicit Store(const std::filesystem::path& file);

  // These three never block on a writer.
  [[nodiscard]] std::optional<Evaluation> find_evaluation(const std::string& id);
  [[nodiscard]] std::optional<Evaluation> find_by_key(const std::string& caller, const std::string& key);
  [[nodiscard]] bool is_writable() const { return is_writable_; }

  struct Usage {
    std::int64_t recent = 0, unfinished = 0, unfinished_in_session = 0;
  };
  [[nodiscard]] Usage get_usage(const std::string& caller, const std::string& session, UnixMilliseconds recent_since);
  [[nodiscard]] std::map<std::string, std::int64_t> count_by_state();
  /// Returns the unfinished evaluations whose deadline is at or before `due`, oldest first.
  [[nodiscard]] std::vector<Evaluation> list_unfinished(UnixMilliseconds due = INT64_MAX);
  /// Returns std::nullopt once the evaluation has finished.
  [[nodiscard]] std::optional<EvaluationInput> find_input(const std::string& id);

  /// The evaluation is synced to disk before this returns.
  void insert_evaluation(const Evaluation& evaluation, const EvaluationInput& input);
  /// Applies `change` atomically. Stores nothing, and returns std::nullopt, if the evaluation has finished or `change`
  /// returns false. A terminal state is synced to disk. Other updates survive a process crash, but may be lost in a
  /// power failure.
  std::optional<Evaluation> update_evaluation(const std::string& id, const std::function<bool(Evaluation&)>& change);
  /// Deletes one batch of the evaluations that finished before `ended_before`, and of the baselines above their limit.
  /// The batch is small, so that other writers are not blocked for long.
  void delete_expired_batch(UnixMilliseconds ended_before);

  void put_trace(const std::string& id, const std::string& trace);
  [[nodiscard]] std::optional<std::string> find_trace(const std::string& id);

  void put_baseline(const std::string& key, double time_us);
  [[nodiscard]] std::optional<double> find_baseline(const std::string& key);

 private:
  struct Connection {
    Database database;
    std::mutex mutex;
  };

  static auto use_connection(Connection& connection, const auto& operation);
  void run_write_transaction(bool durable, const std::function<void(const Database&)>& operation);

  Connection writer_, reader_;
  std::mutex update_mutex_;
  std::atomic<bool> is_writable_ = true;
};

}  // namespace kg::service
