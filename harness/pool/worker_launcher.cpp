#include "harness/pool/worker_launcher.h"

#include "harness/pool/slurm_cluster.h"

#include <format>

namespace kg {
namespace {

class LocalLauncher final : public WorkerLauncher {
 public:
  /// Without `fixed_slot_count`, there is one slot for each GPU.
  explicit LocalLauncher(std::optional<std::size_t> fixed_slot_count) : fixed_slot_count_(fixed_slot_count) {}

  [[nodiscard]] WorkerOptions configure_worker(WorkerOptions options, const LaunchRequest& request) const override {
    // Slot 0 keeps the configured device, because "auto" may resolve to the CPU.
    if (!fixed_slot_count_ && request.slot_index > 0)
      options.config.device = std::format("cuda:{}", request.slot_index);
    return options;
  }

  [[nodiscard]] std::size_t get_slot_count(std::size_t gpu_count) const override {
    return fixed_slot_count_.value_or(std::max<std::size_t>(1, gpu_count));
  }

 private:
  std::optional<std::size_t> fixed_slot_count_;
};

class SlurmLauncher final : public WorkerLauncher {
 public:
  explicit SlurmLauncher(std::size_t worker_count) : worker_count_(worker_count) {}

  [[nodiscard]] WorkerOptions configure_worker(WorkerOptions options, const LaunchRequest& request) const override {
    options.launcher_argv = cluster_.make_srun_argv(request.required_labels, options.config.device, request.lost_nodes);
    return options;
  }

  [[nodiscard]] std::size_t get_slot_count(std::size_t /*gpu_count*/) const override { return worker_count_; }
  [[nodiscard]] bool is_remote() const override { return true; }

  [[nodiscard]] std::expected<void, std::string> check_labels(const Labels& required_labels) const override {
    return cluster_.check_labels(required_labels);
  }

  [[nodiscard]] Labels get_node_labels(const std::string& node) const override {
    return cluster_.get_node_labels(node);
  }

 private:
  std::size_t worker_count_;
  SlurmCluster cluster_ = SlurmCluster::query_nodes();
};

}  // namespace

WorkerDescription WorkerLauncher::describe_worker(WorkerClient& client) const {
  return {.identity = client.fetch_identity(), .environment = client.fetch_environment()};
}

std::unique_ptr<WorkerLauncher> make_shared_device_launcher(std::size_t worker_count) {
  return std::make_unique<LocalLauncher>(worker_count);
}

std::unique_ptr<WorkerLauncher> make_worker_launcher(std::string_view device, int slurm_worker_count) {
  if (slurm_worker_count == 0) {
    const bool uses_every_gpu = device == "auto" || device == "cuda";
    return uses_every_gpu ? std::make_unique<LocalLauncher>(std::nullopt) : make_shared_device_launcher(1);
  }
  if (device.starts_with("cuda:")) {
    throw UsageError(std::format("--slurm: Slurm chooses each worker's GPU; use the device cuda, not {}", device));
  }
  return std::make_unique<SlurmLauncher>(slurm_worker_count);
}

}  // namespace kg
