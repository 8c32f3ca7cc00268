#include "harness/worker/timed_call_verification.h"

#include <ATen/ops/lerp.h>

#include <cmath>
#include <format>
#include <utility>

namespace kg {
namespace {

constexpr int cache_confirmation_count = 4;

double get_last_call_us(const SampleBatch& batch) {
  const Sample& sample = batch.records.samples.back();
  return std::max(sample.host_us, sample.span_us);
}

bool is_much_slower(double first_us, double repeated_us) {
  return first_us > 5 * repeated_us && first_us > repeated_us + 50;
}

// Returns inputs that no cache can contain, whatever its capacity. Linear interpolation between two valid inputs
// preserves their range and properties such as summing to one. Other tensors alternate between the two.
TrialInputs interpolate_inputs(const TrialInputs& timed, const TrialInputs& unseen, int step) {
  TrialInputs interpolated = step % 2 == 0 ? timed : unseen;
  for (std::size_t i = 0; i < interpolated.arguments.size(); ++i) {
    InputTensor& input = interpolated.arguments[i];
    const bool is_interpolable = input.values.is_floating_point() && input.values.element_size() > 1;
    // For a tensor with gaps or overlaps, the result of lerp would not have the layout of its buffer.
    if (input.is_constant || !is_interpolable || !input.values.is_non_overlapping_and_dense()) continue;
    input.values = at::lerp(timed.arguments[i].values.detach(), unseen.arguments[i].values.detach(),
                            (step + 1.0) / (cache_confirmation_count + 1));
  }
  return interpolated;
}

// A correct kernel can be slow on some values, or by chance. Only a cache makes the first call on each new input slow
// and the second fast.
void require_no_result_cache(KernelExecutor& executor, const TimingSetup& setup, std::size_t kernel_index,
                             const TrialInputs& unseen_inputs) {
  double first_us = 0;
  double repeated_us = 0;
  for (int step = 0; step < cache_confirmation_count; ++step) {
    const BatchPlan plan{.calls = {{.kernel_index = kernel_index, .reuses_buffers = true, .substitute_index = 0}},
                         .substitute_inputs = {interpolate_inputs(setup.inputs, unseen_inputs, step)}};
    first_us = get_last_call_us(executor.run_timed_batch(plan).value());
    repeated_us = get_last_call_us(executor.run_timed_batch(plan).value());
    if (!is_much_slower(first_us, repeated_us)) return;
  }
  throw CallFailure(CallError{
      .kind = ErrorKind::wrong_result,
      .message =
          std::format("remembers its results: a call takes {} us on new inputs, and {} us on the same inputs again",
                      std::lround(first_us), std::lround(repeated_us)),
      .failure_kind = "cached_result",
      .kernel_id = setup.kernels[kernel_index].id});
}

}  // namespace

void verify_timed_calls(KernelExecutor& executor, Gate& gate, const TimingSetup& setup, const TimedCallAudit& audit) {
  constexpr std::size_t max_kept_bytes = std::size_t{64} << 20U;
  const KernelId kernel_id = setup.kernels[audit.kernel_index].id;
  const PlannedCall verified_call{.kernel_index = audit.kernel_index, .reuses_buffers = true, .keeps_outputs = true};
  const std::size_t max_batch_size = std::max<std::size_t>(max_kept_bytes / (gate.get_result_bytes() + 1), 1);
  for (std::size_t remaining = audit.call_count; remaining > 0 && gate.get_finding(kernel_id).is_accepted();) {
    const BatchPlan plan{.calls = std::vector(std::min(remaining, max_batch_size), verified_call)};
    gate.verify_outputs(kernel_id, TimedInputs::last_trial, executor.run_timed_batch(plan).value().kept_results);
    remaining -= plan.calls.size();
    audit.send_heartbeat();
  }
  if (audit.unseen_inputs == nullptr || !gate.get_finding(kernel_id).is_accepted()) return;
  BatchPlan plan{.calls = {verified_call}, .substitute_inputs = {*audit.unseen_inputs}};
  plan.calls.front().substitute_index = 0;
  const SampleBatch batch = executor.run_timed_batch(plan).value();
  if (is_much_slower(get_last_call_us(batch), audit.typical_call_us)) {
    require_no_result_cache(executor, setup, audit.kernel_index, *audit.unseen_inputs);
  }
  gate.verify_outputs(kernel_id, TimedInputs::unseen, batch.kept_results);
}

}  // namespace kg
