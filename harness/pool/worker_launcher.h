#pragma once
// Where and how the workers of a pool run: on this machine or through Slurm. harness/sandbox adds confinement.

#include "harness/pool/labels.h"
#include "harness/pool/worker_client.h"

#include <expected>
#include <memory>

namespace kg {

/// What a worker reports once its device is open.
struct WorkerDescription {
  WorkerIdentity identity;
  Json environment;
  Labels labels;  ///< Those of the device and the runtimes, and under Slurm the node's features.
};

struct LaunchRequest {
  std::size_t slot_index = 0;
  Labels required_labels;
  std::set<std::string> lost_nodes;  ///< Avoided if another node has `required_labels`.
};

/// Implementations are immutable, so several threads may share one.
class WorkerLauncher {
 public:
  virtual ~WorkerLauncher() = default;

  /// Returns `options`, adapted to start the worker of one slot.
  [[nodiscard]] virtual WorkerOptions configure_worker(WorkerOptions options, const LaunchRequest& request) const = 0;

  /// The number of workers that may run at once. `gpu_count` is what the workers have reported, and 0 until then.
  [[nodiscard]] virtual std::size_t get_slot_count(std::size_t gpu_count) const = 0;

  /// If true, a scheduler chooses each worker's node by its labels, and a restarted worker may move to another node.
  [[nodiscard]] virtual bool is_remote() const { return false; }

  /// Fails with the reason if it is known, without starting a worker, that none can have `required_labels`.
  [[nodiscard]] virtual std::expected<void, std::string> check_labels(const Labels& /*required_labels*/) const {
    return {};
  }

  [[nodiscard]] virtual Labels get_node_labels(const std::string& /*node*/) const { return {}; }

  /// Waits until the worker has opened its device. Leaves `WorkerDescription::labels` empty.
  [[nodiscard]] virtual WorkerDescription describe_worker(WorkerClient& client) const;
};

/// If `slurm_worker_count` is positive, that many workers started by `srun`. Otherwise local workers: one for each GPU
/// if `device` is "auto" or "cuda", or else a single one.
/// Under Slurm, throws UsageError if `device` names a GPU or `sinfo` fails.
[[nodiscard]] std::unique_ptr<WorkerLauncher> make_worker_launcher(std::string_view device, int slurm_worker_count);

/// `worker_count` local workers, all on the same device.
[[nodiscard]] std::unique_ptr<WorkerLauncher> make_shared_device_launcher(std::size_t worker_count);

}  // namespace kg
