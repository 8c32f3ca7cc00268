#include "harness/gate/bias_check.h"

#include "harness/device/bit_checks.h"
#include "harness/gate/output_verifier.h"
#include "harness/rule/bias.h"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <format>

namespace kg {
namespace {

/// Measures the first rows of `result`.
rule::Bias measure_signed_error(const at::Tensor& result, const ExpectedOutput& expected) {
  constexpr std::int64_t max_element_count = 1 << 18;
  const at::Tensor& all_truth = expected.get_truth();
  const std::int64_t row_length = all_truth.dim() == 0 ? 1 : all_truth.size(-1);
  const auto sample_rows = [&](const at::Tensor& tensor) {
    return tensor.reshape({-1, row_length})
        .slice(0, 0, max_element_count / row_length + 1)
        .slice(1, 0, max_element_count)
        .to(at::kCPU, at::kDouble);
  };
  const at::Tensor raw_truth = sample_rows(all_truth);
  const at::Tensor errors = sample_rows(resolve_to_real(result)) - raw_truth;
  const at::Tensor is_excluded =
      raw_truth.abs().lt(expected.get_format().mask_threshold).logical_and_(errors.isfinite()).logical_not_();
  const at::Tensor truth = raw_truth.masked_fill(is_excluded, 0);
  const at::Tensor products = errors.masked_fill_(is_excluded, 0).mul_(truth);
  const at::Tensor squares = truth.square();
  const auto total = squares.sum().item<double>();
  const double value = products.sum().item<double>() / total;
  // The errors in a row are correlated if it shares a rounded factor.
  const at::Tensor residuals = products - value * squares;
  const auto deviation = std::max(residuals.norm().item<double>(), residuals.sum(1).norm().item<double>());
  return {value, deviation / total};
}

rule::Bias measure_bias(const Trial& trial, std::size_t result_index, const at::Tensor& candidate) {
  const ExpectedOutput& expected = *trial.find_expected(result_index, Precision::full);
  rule::Bias bias = measure_signed_error(candidate, expected);
  if (!rule::is_significant_bias(bias, expected.get_format())) return bias;
  Tensors references{trial.get_reference_results()[result_index],
                     trial.get_rounded_reference(result_index, Precision::full)};
  if (candidate.itemsize() == 2) {
    // A correct kernel may hold its constants in 16 bits.
    RoundingTransform transform{
        .precision = candidate.scalar_type() == at::kHalf ? Precision::float16 : Precision::bfloat16,
        .rounds_scalars = true};
    const Tensors results = trial.get_evaluator().run_rounded(trial.get_inputs(), transform);
    if (result_index < results.size() && results[result_index].sizes() == candidate.sizes())
      references.push_back(results[result_index]);
  }
  for (const at::Tensor& reference : references) {
    const double value = measure_signed_error(reference, expected).value;
    bias.min_reference = std::min(bias.min_reference, value);
    bias.max_reference = std::max(bias.max_reference, value);
  }
  return bias;
}

bool is_bias_confirmed(TrialRunner& runner, GatedKernel& kernel, std::size_t result_index, const rule::Bias& first,
                       const ExpectedOutput& expected) {
  // In 16 bits the final rounding dominates, and needs varied values to average out. In wider formats the rounding of
  // long sums does, and is absent if all terms are +1 or -1.
  const bool is_16_bit = expected.get_reference().itemsize() == 2;
  const TrialPlan plan = plan_extended_trials(is_16_bit ? "contracted" : "signs", runner.get_workload());
  // Tensor cores truncate their sums.
  if (!is_16_bit && runner.get_evaluator()->has_products()) return false;
  for (std::int64_t index = 0; index < (is_16_bit ? 6 : 2); ++index) {
    const std::unique_ptr<Trial> trial = runner.try_make_trial(plan, index);
    if (!trial) return false;
    trial->compute_expected_results({Precision::full});
    const rule::Bias bias =
        measure_bias(*trial, result_index, runner.call_kernel(kernel, *trial).tensors[result_index]);
    if (!rule::is_same_bias(first, bias, expected.get_format())) return false;
  }
  return true;
}

}  // namespace

void require_no_bias(TrialRunner& runner, GatedKernel& kernel, const Trial& trial,
                     const std::vector<std::size_t>& result_indices) {
  if (result_indices.empty() || kernel.precision != Precision::full) return;
  std::vector<std::pair<std::size_t, rule::Bias>> suspects;
  const CallResult result = runner.call_kernel(kernel, trial);
  for (const std::size_t i : result_indices) {
    if (result.tensors[i].numel() == 0 ||
        is_within_usable_tolerance(result.tensors[i], trial.get_reference_results()[i], runner.get_context().options)) {
      continue;
    }
    suspects.emplace_back(i, measure_bias(trial, i, result.tensors[i]));
  }
  for (const auto& [i, bias] : suspects) {
    const ExpectedOutput& expected = *trial.find_expected(i, Precision::full);
    if (!rule::is_significant_bias(bias, expected.get_format()) ||
        !is_bias_confirmed(runner, kernel, i, bias, expected))
      continue;
    const std::string name = trial.get_result_name(i);
    throw Rejection(std::format("{}: biased: its magnitudes are too {} by a relative {:.2g} on average, in every trial",
                                name, bias.value > 0 ? "large" : "small", std::abs(bias.value)),
                    {.kind = "bias", .tensor = name, .trial = trial.get_name()});
  }
}

}  // namespace kg
