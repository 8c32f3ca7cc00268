#include "harness/execution/local_executor.h"

#include "harness/device/device.h"
#include "harness/execution/checked_call.h"
#include "harness/execution/eligibility.h"
#include "harness/execution/timed_call_loop.h"

#include <ATen/ops/empty.h>

#include <deque>
#include <format>
#include <utility>

namespace kg {
namespace {

/// Runs `operation`, and returns its result or its exception as a CallError.
template <typename Operation>
CallOutcome<std::invoke_result_t<Operation>> capture_errors(const Operation& operation) {
  try {
    if constexpr (std::is_void_v<std::invoke_result_t<Operation>>) {
      operation();
      return {};
    } else {
      return operation();
    }
  } catch (...) {
    return std::unexpected(make_call_error(std::current_exception()));
  }
}

class LocalExecutor final : public KernelExecutor {
 public:
  LocalExecutor(const RegisteredOp& op, Device device, const TorchStateGuard& torch_state, Observer& observer)
      : op_(&op), device_(device), observer_(&observer), checked_caller_(torch_state) {}

  [[nodiscard]] std::optional<KernelDeclaration> find_declaration(const KernelInstance& kernel) const override {
    const KernelDef* definition = find_kernel(*op_, kernel, device_);
    if (definition == nullptr) return std::nullopt;
    return KernelDeclaration{.instance = kernel,
                             .display_name = get_display_name(kernel),
                             .precision = definition->precision,
                             .clobbered_inputs = definition->clobbers,
                             .assumptions = definition->assumptions,
                             .takes_strides = definition->takes_strides,
                             .has_support_predicate = definition->supports != nullptr};
  }

  CallOutcome<KernelId> build_kernel(const KernelInstance& kernel, const Case& workload) override {
    return capture_errors([&] {
      const KernelDef* definition = find_kernel(*op_, kernel, device_);
      if (definition == nullptr) {
        throw Unsupported(std::format("op '{}' has no kernel '{}'", op_->op.name, get_display_name(kernel)));
      }
      if (const auto support = check_kernel_support(*definition, workload); !support) {
        throw Unsupported(support.error());
      }
      bindings_.push_back({definition, workload});
      return static_cast<KernelId>(bindings_.size() - 1);
    });
  }

  CallOutcome<CallResult> run_checked_call(KernelId kernel_id, const TrialInputs& inputs,
                                           const CallOptions& options) override {
    return capture_errors([&] {
      const auto& [definition, workload, copies] = get_binding(kernel_id);
      return options.is_unguarded ? call_without_guards(*definition, workload, inputs, copies, options)
                                  : checked_caller_.call_kernel(*definition, workload, inputs, copies, options);
    });
  }

  CallOutcome<ModuleStateMatch> bind_module_state(KernelId kernel_id,
                                                  const std::vector<ModuleTensor>& reference_state) override {
    return capture_errors([&] {
      auto& [definition, workload, copies] = bindings_.at(std::to_underlying(kernel_id));
      if (!definition->get_module_state) return ModuleStateMatch{.has_other_tensors = true};
      return match_module_state(reference_state, definition->get_module_state(workload), copies);
    });
  }

  void release_buffers() override { checked_caller_.release_buffers(); }
  void abandon_buffers() override { checked_caller_.abandon_buffers(); }

  CallOutcome<void> restore_global_state(KernelId kernel_id) override {
    return capture_errors([&] { checked_caller_.require_unchanged_globals(*get_binding(kernel_id).definition); });
  }

  CallOutcome<void> prepare_timing(const TimingSetup& setup) override {
    finish_timing();
    return capture_errors([&] {
      std::vector<const KernelDef*> definitions;
      definitions.reserve(setup.kernels.size());
      for (const TimedKernel& kernel : setup.kernels) definitions.push_back(get_binding(kernel.id).definition);
      rotation_.emplace(setup, definitions, get_binding(setup.kernels.at(0).id).workload);
    });
  }

  CallOutcome<ClockInfo> start_clock(ClockKind kind) override {
    return capture_errors([&] { return call_loop_.emplace(rotation_.value(), kind, *observer_).get_clock_info(); });
  }

  CallOutcome<SampleBatch> run_timed_batch(const BatchPlan& plan) override {
    return capture_errors([&] { return call_loop_.value().run_batch(plan); });
  }

  void stop_clock() override { call_loop_.reset(); }

  CallOutcome<Counters> collect_counters(std::size_t kernel_index, const std::vector<std::string>& metrics,
                                         std::size_t launch_count) override {
    return capture_errors([&] {
      BufferRotation& rotation = rotation_.value();
      const std::string name = get_display_name(get_instance(rotation.get_definition(kernel_index)));
      const at::Tensor flush_memory =
          at::empty({static_cast<std::int64_t>(get_cache_bytes(cuda))}, at::TensorOptions(at::kCUDA).dtype(at::kFloat));
      Frame* frame = nullptr;
      const auto prepare_call = [&] {
        observer_->enter_stage(Stage::profile, {name}, "");
        frame = &rotation.acquire_previous_slot(kernel_index);
        // Flushes by reading: dirty cache lines would be written back during the call and counted as its traffic.
        (void)flush_memory.sum();
      };
      const auto run_call = [&] {
        try {
          frame->run_kernel();
        } catch (...) {
          rethrow_as_kernel_failure(rotation.get_setup().kernels[kernel_index].id);
        }
      };
      return read_counters(metrics, {.prepare = prepare_call, .call = run_call, .kernels = launch_count});
    });
  }

  void finish_timing() override {
    call_loop_.reset();
    rotation_.reset();
  }

 private:
  struct KernelBinding {
    const KernelDef* definition;
    Case workload;
    ModuleStateCopies state_copies;
  };

  [[nodiscard]] const KernelBinding& get_binding(KernelId kernel_id) const {
    return bindings_.at(std::to_underlying(kernel_id));
  }

  const RegisteredOp* op_;
  Device device_;
  Observer* observer_;
  std::deque<KernelBinding> bindings_;  ///< By KernelId. Frames point to the cases, so elements must not move.
  CheckedCaller checked_caller_;
  std::optional<BufferRotation> rotation_;
  std::optional<TimedCallLoop> call_loop_;
};

}  // namespace

std::unique_ptr<KernelExecutor> make_local_executor(const RegisteredOp& op, Device device,
                                                    const TorchStateGuard& torch_state, Observer& observer) {
  return std::make_unique<LocalExecutor>(op, device, torch_state, observer);
}

}  // namespace kg
