#include "harness/sandbox/sandbox_launcher.h"

#include "harness/pool/suite_sources.h"
#include "harness/sandbox/sandbox_client.h"

namespace kg {
namespace {

class SandboxLauncher final : public WorkerLauncher {
 public:
  SandboxLauncher(std::unique_ptr<WorkerLauncher> inner, SandboxSettings settings)
      : inner_(std::move(inner)), settings_(std::move(settings)) {
    for (auto* paths : {&settings_.readable_paths, &settings_.hidden_paths}) {
      for (std::string& path : *paths) path = std::filesystem::absolute(path);
    }
  }

  [[nodiscard]] WorkerOptions configure_worker(WorkerOptions options, const LaunchRequest& request) const override {
    PythonCommand python = make_python_command("kernelgate._entry_points.sandbox_launcher");
    options.argv = std::move(python.argv);
    options.environment.merge(python.environment);
    options.config.python = settings_;
    options.kill_on_close = true;
    return inner_->configure_worker(std::move(options), request);
  }

  [[nodiscard]] std::size_t get_slot_count(std::size_t gpu_count) const override {
    return inner_->get_slot_count(gpu_count);
  }

  [[nodiscard]] bool is_remote() const override { return inner_->is_remote(); }

  [[nodiscard]] std::expected<void, std::string> check_labels(const Labels& required_labels) const override {
    return inner_->check_labels(required_labels);
  }

  [[nodiscard]] Labels get_node_labels(const std::string& node) const override { return inner_->get_node_labels(node); }

  [[nodiscard]] WorkerDescription describe_worker(WorkerClient& client) const override {
    for (;;) {
      try {
        PrepareReply reply = SandboxClient(client).wait_until_warm();
        return {.identity = std::move(reply.identity), .environment = std::move(reply.environment)};
      } catch (const WorkerError& error) {
        // No submitted code has run yet, so an external kill does not indicate a fault that would recur.
        if (!error.process_exit || !error.process_exit->is_external_kill()) throw;
      }
    }
  }

 private:
  std::unique_ptr<WorkerLauncher> inner_;
  SandboxSettings settings_;
};

}  // namespace

std::unique_ptr<WorkerLauncher> make_sandbox_launcher(std::unique_ptr<WorkerLauncher> inner, SandboxSettings settings) {
  return std::make_unique<SandboxLauncher>(std::move(inner), std::move(settings));
}

}  // namespace kg
