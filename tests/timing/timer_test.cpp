#include "harness/timing/timer.h"

#include <gmock/gmock.h>

namespace kg {
namespace {

/// Reports a fixed time for each kernel, multiplied by `slowdown`.
class FakeExecutor : public KernelExecutor {
 public:
  std::vector<double> call_us{12, 6, 3};
  double slowdown = 1;

  CallOutcome<ClockInfo> start_clock(ClockKind /*kind*/) override { return ClockInfo{"cpu_clock", "wall", 0.001}; }
  void stop_clock() override {}

  CallOutcome<SampleBatch> run_timed_batch(const BatchPlan& plan) override {
    SampleBatch batch;
    batch.peak_memory_bytes.resize(call_us.size());
    for (const PlannedCall& call : plan.calls) {
      const double time_us = slowdown * call_us[call.kernel_index];
      batch.kernel_indices.push_back(call.kernel_index);
      batch.records.samples.push_back({time_us, time_us, time_us, time_us});
      batch.wall_us += time_us;
    }
    return batch;
  }

  MOCK_METHOD(std::optional<KernelDeclaration>, find_declaration, (const KernelInstance&), (const, override));
  MOCK_METHOD(CallOutcome<KernelId>, build_kernel, (const KernelInstance&, const Case&), (override));
  MOCK_METHOD(CallOutcome<CallResult>, run_checked_call, (KernelId, const TrialInputs&, const CallOptions&),
              (override));
  MOCK_METHOD(CallOutcome<ModuleStateMatch>, bind_module_state, (KernelId, const std::vector<ModuleTensor>&),
              (override));
  MOCK_METHOD(void, release_buffers, (), (override));
  MOCK_METHOD(void, abandon_buffers, (), (override));
  MOCK_METHOD(CallOutcome<void>, restore_global_state, (KernelId), (override));
  MOCK_METHOD(CallOutcome<void>, prepare_timing, (const TimingSetup&), (override));
  MOCK_METHOD(CallOutcome<Counters>, collect_counters, (std::size_t, const std::vector<std::string>&, std::size_t),
              (override));
  MOCK_METHOD(void, finish_timing, (), (override));
};

constexpr TimingRequest three_kernels{.kernel_count = 3, .baseline_index = 0};

TEST(Timer, AddSamplesAccumulatesPerKernel) {
  FakeExecutor executor;
  Timer timer(executor, ClockKind::cpu, three_kernels);
  timer.add_samples({1, 2}, 4);
  timer.add_samples({2}, 6);
  EXPECT_EQ(timer.compute_measurement(0).timing.value().samples, 10);
  EXPECT_EQ(timer.compute_measurement(1).timing.value().samples, 4);
  EXPECT_EQ(timer.compute_measurement(2).timing.value().samples, 10);
}

TEST(Timer, PairsKernelWithBaselineSamplesOfSameBatch) {
  FakeExecutor executor;
  Timer timer(executor, ClockKind::cpu, three_kernels);
  timer.add_samples({1}, 8);
  executor.slowdown = 10;
  timer.add_samples({2}, 8);
  EXPECT_NEAR(timer.compute_measurement(1).speedup.value().value, 2, 1e-9);
  EXPECT_NEAR(timer.compute_measurement(2).speedup.value().value, 4, 1e-9);
  EXPECT_EQ(timer.compute_measurement(2).baseline_time_us, 120);
}

TEST(Timer, KernelWithoutSamplesHasNoTiming) {
  FakeExecutor executor;
  Timer timer(executor, ClockKind::cpu, three_kernels);
  timer.add_samples({1}, 4);
  EXPECT_FALSE(timer.compute_measurement(2).timing);
}

TEST(Timer, CallbackReceivesSamplesButNotWarmup) {
  FakeExecutor executor;
  std::size_t call_count = 0;
  Timer timer(executor, ClockKind::cpu, {.kernel_count = 3, .warmup_count = 5, .sample_count = 7},
              [&](const SampleBatch& batch) { call_count += batch.kernel_indices.size(); });
  timer.run_warmup();
  timer.sample_all_kernels();
  EXPECT_EQ(call_count, 3 * 7);
  EXPECT_EQ(timer.compute_measurement(0).timing.value().warmup, 5);
}

}  // namespace
}  // namespace kg
