#include "harness/execution/local_executor.h"

#include <gmock/gmock.h>
#include <kernelgate/kernelgate.h>

#include <ATen/ops/full.h>

namespace kg {
namespace {

using testing::Each;
using testing::ElementsAre;

at::Tensor make_filled_tensor(double value) { return at::full({8}, value, at::kFloat); }

TrialInputs make_filled_inputs(double value) {
  return {.arguments = {{.name = "x", .values = make_filled_tensor(value)}}};
}

float get_first_value(const CallResult& result) { return result.tensors.at(0)[0].item<float>(); }

/// Returns a kernel that computes `function` of its one input.
KernelDef make_kernel(std::string name, std::function<at::Tensor(const at::Tensor&)> function) {
  return {.name = std::move(name), .run = [function = std::move(function)](Call& call) {
            call.get_frame().outputs.push_back(function(tensor(call, "x")));
          }};
}

class LocalExecutorTest : public testing::Test, public Observer {
 protected:
  void enter_stage(Stage /*stage*/, const std::vector<std::string>& /*kernels*/,
                   const std::string& /*trial*/) override {}
  void report_row(Row /*row*/) override {}

  /// Registers and builds `kernels`, and returns their ids.
  std::vector<KernelId> build_kernels(std::vector<KernelDef> kernels) {
    op_.kernels = std::move(kernels);
    std::vector<KernelId> ids;
    ids.reserve(op_.kernels.size());
    for (const KernelDef& kernel : op_.kernels) {
      ids.push_back(executor_->build_kernel(get_instance(kernel), workload_).value());
    }
    return ids;
  }

  void start_timing(const std::vector<KernelId>& ids) {
    TimingSetup setup{.inputs = make_filled_inputs(1), .is_cache_cold = false};
    for (const KernelId id : ids) setup.kernels.push_back({id});
    executor_->prepare_timing(setup).value();
    (void)executor_->start_clock(ClockKind::cpu).value();
  }

  RegisteredOp op_{.op = {.name = "op", .open = true}};
  Case workload_{.op = &op_.op};
  TorchStateGuard torch_state_{cpu};
  std::unique_ptr<KernelExecutor> executor_ = make_local_executor(op_, cpu, torch_state_, *this);
};

TEST_F(LocalExecutorTest, SelectsInstanceByParameterValues) {
  KernelDef scaled{.name = "scaled", .run = [](Call& call) {
                     call.get_frame().outputs.push_back(tensor(call, "x").mul(call.param("factor")));
                   }};
  for (const std::int64_t factor : {2, 3}) op_.kernels.emplace_back(scaled).parameters = {{"factor", factor}};
  const KernelId id = executor_->build_kernel(make_kernel_instance("scaled", {{"factor", 3}}), workload_).value();
  EXPECT_EQ(get_first_value(executor_->run_checked_call(id, make_filled_inputs(1), {}).value()), 3);
  EXPECT_FALSE(executor_->find_declaration(make_kernel_instance("scaled[factor=3]")));
}

TEST_F(LocalExecutorTest, BuildReturnsUnsupportedForOtherDtype) {
  op_.kernels = {{.name = "half_only", .dtypes = {float16}}};
  const CallError error = executor_->build_kernel(make_kernel_instance("half_only"), workload_).error();
  EXPECT_EQ(error.kind, ErrorKind::unsupported);
  EXPECT_EQ(error.message, "does not take float32");
}

TEST_F(LocalExecutorTest, CheckedCallReturnsOverwrittenInputAsError) {
  const KernelId id = build_kernels({make_kernel("overwrites", [](const at::Tensor& x) { return x.mul_(2); })})[0];
  const TrialInputs inputs = make_filled_inputs(1);
  const CallError error = executor_->run_checked_call(id, inputs, {}).error();
  EXPECT_EQ(error.kind, ErrorKind::wrong_result);
  EXPECT_EQ(error.failure_kind, "input_overwritten");
  EXPECT_EQ(error.tensor_name, "x");
  EXPECT_EQ(inputs.arguments[0].values[0].item<float>(), 1);
}

TEST_F(LocalExecutorTest, CheckedCallUpdatesCopyOfWeightAndRestoresIt) {
  const ModuleTensor original{.name = "weight", .values = make_filled_tensor(2)};
  const at::Tensor weight = make_filled_tensor(2);
  const auto version = weight._version();
  KernelDef kernel = make_kernel("linear", [&](const at::Tensor& x) { return x.mul(weight); });
  kernel.get_module_state = [&](const Case& /*workload*/) { return std::vector<ModuleTensor>{{"gamma", weight}}; };
  const KernelId id = build_kernels({kernel})[0];
  EXPECT_THAT(executor_->bind_module_state(id, {original}).value().held_names, ElementsAre("weight"));
  TrialInputs inputs = make_filled_inputs(1);
  inputs.state_updates = {{original, make_filled_tensor(5)}};
  EXPECT_EQ(get_first_value(executor_->run_checked_call(id, inputs, {}).value()), 5);
  EXPECT_EQ(weight[0].item<float>(), 2);
  EXPECT_EQ(original.values[0].item<float>(), 2);
  EXPECT_EQ(weight._version(), version);
}

TEST_F(LocalExecutorTest, VerifiedCallsUseAddressOfTimedCalls) {
  std::vector<const void*> addresses;
  std::vector<float> values;
  start_timing(build_kernels({make_kernel("negate", [&](const at::Tensor& x) {
    addresses.push_back(x.data_ptr());
    values.push_back(x[0].item<float>());
    return x.neg();
  })}));
  const BatchPlan plan{.calls = {{}, {.reuses_buffers = true, .keeps_outputs = true, .substitute_index = 0}, {}},
                       .substitute_inputs = {make_filled_inputs(7)}};
  const SampleBatch batch = executor_->run_timed_batch(plan).value();
  EXPECT_THAT(values, ElementsAre(1, 7, 1));
  EXPECT_THAT(addresses, Each(addresses.front()));
  EXPECT_EQ(batch.records.samples.size(), 3);
  ASSERT_EQ(batch.kept_results.size(), 1);
  EXPECT_EQ(get_first_value(batch.kept_results[0]), -7);
}

TEST_F(LocalExecutorTest, TimedBatchAttributesExceptionToKernel) {
  const std::vector<KernelId> ids =
      build_kernels({make_kernel("negate", [](const at::Tensor& x) { return x.neg(); }),
                     make_kernel("throws", [](const at::Tensor&) -> at::Tensor { throw std::runtime_error("boom"); })});
  start_timing(ids);
  const CallError error = executor_->run_timed_batch({.calls = {{.kernel_index = 0}, {.kernel_index = 1}}}).error();
  EXPECT_EQ(error.kind, ErrorKind::exception);
  EXPECT_EQ(error.message, "boom");
  EXPECT_EQ(error.kernel_id, ids[1]);
}

}  // namespace
}  // namespace kg
