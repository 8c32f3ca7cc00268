#include "harness/gate/gross_errors.h"

#include "harness/device/bit_checks.h"
#include "harness/gate/exact_comparison.h"
#include "harness/gate/near_ties.h"
#include "harness/reference/perturbed_runs.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>

namespace kg {
namespace {

double get_min_scale(const Trial& trial, const std::vector<double>& declared_scales, std::size_t result_index) {
  if (trial.get_policy().is_strict || result_index >= declared_scales.size()) return 0;
  return trial.get_policy().declared_scale_fraction * declared_scales[result_index];
}

/// The range of one result's values that correct runs have shown. All tensors are matrices of rows.
class ObservedErrors {
 public:
  /// With `is_exact`, any difference is gross, and each element is a row.
  ObservedErrors(const at::Tensor& truth, at::ScalarType dtype, const AcceptancePolicy& policy, double min_scale,
                 bool is_exact)
      : is_exact_(is_exact), compute_dtype_(c10::elementSize(dtype) == 8 || is_exact ? at::kDouble : at::kFloat) {
    const at::Tensor real = resolve_to_real(truth);
    const bool has_rows = real.dim() > 0 && real.size(-1) >= rule::min_row_length;
    column_count_ = has_rows ? real.size(-1) : real.numel();
    if (is_exact) column_count_ = 1;
    truth_ = convert_to_rows(truth);
    const bool is_float = c10::isFloatingType(dtype);
    const rule::Format format = rule::make_format(from_scalar_type(dtype).value_or(float32));
    const bool has_format = is_rule_dtype(dtype);
    is_excluded_ = truth_.abs().lt(has_format ? format.max_value / 4 : INFINITY).logical_not_();
    // Values beyond float16's range still set the scale of the cancellation in the others.
    const at::Tensor magnitudes =
        dtype == at::kHalf ? truth_.abs().nan_to_num_(0, 0, 0) : truth_.abs().masked_fill_(is_excluded_, 0);
    row_errors_ = at::zeros_like(magnitudes.narrow(1, 0, 1));
    is_unstable_ = at::zeros_like(row_errors_, at::kBool);
    if (is_exact) {
      margins_ = row_errors_.clone();
      return;
    }
    at::Tensor scales = magnitudes.norm(2, {1}, true, at::kDouble).div_(std::sqrt(column_count_));
    if (!policy.has_independent_rows) scales = at::maximum(scales, scales.square().mean().sqrt_());
    // A quantized code may be one step off.
    scales.clamp_min_(is_float ? min_scale : 1.5 / policy.relative_margin);
    const double slope = policy.relative_margin + (is_float ? 4 * get_roundoff(dtype) : 0);
    margins_ =
        magnitudes.mul_(slope).add_(scales.mul_(policy.relative_margin).add_(has_format ? format.min_subnormal : 0));
  }

  void add_run(const at::Tensor& result) {
    const at::Tensor errors = (convert_to_rows(result) - truth_).abs_().masked_fill_(is_excluded_, 0);
    // An overflow in one element of a correct run can spread along its row.
    const at::Tensor has_overflow = errors.isfinite().all(1, true).logical_not_();
    is_excluded_.logical_or_(has_overflow);
    errors.masked_fill_(has_overflow, 0);
    is_unstable_.logical_or_(errors.gt(margins_).any(1, true));
    if (is_exact_) is_excluded_.logical_or_(is_unstable_);
    row_errors_ = at::maximum(row_errors_, errors.amax(1, true));
  }

  /// Returns the mask of the failing elements of `candidate`, and updates `counts`.
  [[nodiscard]] at::Tensor find_failing_elements(const at::Tensor& candidate, rule::GrossErrorCounts& counts) const {
    const at::Tensor errors = (convert_to_rows(candidate) - truth_).abs_();
    const at::Tensor failing = errors.le(margins_ + 2 * row_errors_).logical_or_(is_excluded_).logical_not_();
    counts.failing_row_count = failing.any(1).count_nonzero().item<std::int64_t>();
    counts.unstable_row_count = is_unstable_.count_nonzero().item<std::int64_t>();
    counts.has_non_finite_failure = errors.isfinite().logical_not_().logical_and_(failing).any().item<bool>();
    return failing.view(resolve_to_real(candidate).sizes());
  }

 private:
  [[nodiscard]] at::Tensor convert_to_rows(const at::Tensor& tensor) const {
    return resolve_to_real(tensor).to(compute_dtype_).reshape({-1, column_count_});
  }

  bool is_exact_;
  at::ScalarType compute_dtype_;
  std::int64_t column_count_ = 1;
  at::Tensor truth_, margins_, row_errors_, is_excluded_, is_unstable_;
};

/// Changes each independent value by about one rounding of the kernel's precision.
TrialInputs perturb_inputs(const Trial& trial, const GrossErrorContext& context, bool is_widened) {
  // At an exact zero, ties and subgradients are a matter of convention.
  const bool perturbs_zeros = trial.is_backward_pass() || context.traits->usage.selects_indices;
  TrialInputs inputs = trial.get_inputs();
  for (std::size_t i = 0; i < inputs.arguments.size(); ++i) {
    const ValueDomain domain = context.traits->inputs[i].domain;
    at::Tensor& values = inputs.arguments[i].values;
    if (domain != ValueDomain::unbounded && domain != ValueDomain::bounded && domain != ValueDomain::probabilities)
      continue;
    if (!values.is_non_overlapping_and_dense()) continue;
    const at::ScalarType dtype = values.scalar_type();
    const double amplitude =
        std::max({dtype == at::kDouble ? 0x1p-48 : 0x1p-20, get_roundoff(dtype), get_roundoff(context.precision)});
    values = perturb_values(values, is_widened ? at::kDouble : dtype, amplitude, perturbs_zeros ? 0x1p-100 : 0);
  }
  return inputs;
}

/// Alternates between the two sources of error: the conditioning of the op, and the rounding inside it.
Tensors run_perturbed_reference(const Trial& trial, const GrossErrorContext& context, bool has_truth, int run_index) {
  ReferenceEvaluator& evaluator = trial.get_evaluator();
  if (has_truth && run_index % 2 == 0)
    return evaluator.run_perturbed_float64(perturb_inputs(trial, context, true), 0x1p-23);
  RoundingTransform transform = trial.make_rounding_transform(context.precision);
  transform.jitter = transform.decomposes_attention = true;
  transform.perturbs_softmax_gradient = transform.precision != Precision::full;
  // Rounding perturbed inputs to 16 bits again would double the perturbation.
  const bool has_16_bit_input = std::ranges::any_of(trial.get_inputs().arguments, [](const InputTensor& input) {
    return input.values.is_floating_point() && input.values.itemsize() == 2;
  });
  const TrialInputs inputs = has_truth && has_16_bit_input ? trial.get_inputs() : perturb_inputs(trial, context, false);
  const Tensors results = evaluator.run_rounded(inputs, transform);
  return results.empty() ? evaluator.try_run_reference(inputs) : results;
}

}  // namespace

ReferenceScreen::ReferenceScreen(const Trial& trial, const std::vector<double>& declared_scales) : trial_(&trial) {
  const AcceptancePolicy& policy = trial.get_policy();
  for (const at::Tensor& result : trial.get_reference_results()) {
    BoundOptions options{
        .scale_floor = {get_min_scale(trial, declared_scales, outputs_.size()), policy.has_independent_rows}};
    if (!policy.is_strict) options.relative_margin = policy.relative_margin;
    std::optional<ExpectedOutput>& output = outputs_.emplace_back();
    if (is_rule_dtype(result.scalar_type()) && result.numel() > 0) output.emplace(result, at::Tensor(), options);
  }
}

bool ReferenceScreen::has_nan_reference() const {
  const auto has_nan_code = [](const at::Tensor& result) {
    return c10::isFloat8Type(result.scalar_type()) && result.to(at::kFloat).isnan().any().item<bool>();
  };
  if (std::ranges::any_of(trial_->get_reference_results(), has_nan_code)) return true;
  return std::ranges::any_of(outputs_, [](const std::optional<ExpectedOutput>& output) {
    return output && output->get_summary().count < static_cast<double>(output->get_reference().numel()) &&
           output->get_reference().isnan().any().item<bool>();
  });
}

bool ReferenceScreen::is_matched_by(const Tensors& results) const {
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::optional<ExpectedOutput>& output = outputs_[i];
    if (!output || trial_->get_workload().op->non_compute) {
      if (!have_same_bits({results[i]}, {trial_->get_reference_results()[i]})) return false;
      continue;
    }
    const rule::Score score = output->score_candidate(results[i]);
    if (trial_->get_policy().is_strict ? !score.is_passing() : score.max_ratio > 1) return false;
  }
  return true;
}

void require_no_gross_error(Trial& trial, const CallResult& call_result, const GrossErrorContext& context) {
  const Tensors& references = trial.get_reference_results();
  ReferenceEvaluator& evaluator = trial.get_evaluator();
  const bool is_computed = !trial.get_workload().op->non_compute;
  const Tensors truth = is_computed && !evaluator.depends_on_dtype(trial.get_inputs())
                            ? evaluator.run_perturbed_float64(trial.get_inputs(), 0)
                            : Tensors();
  const bool has_truth = std::ranges::equal(truth, references, {}, &at::Tensor::sizes, &at::Tensor::sizes);
  for (std::size_t i = 0; i < references.size(); ++i) {
    const at::Tensor& candidate = call_result.tensors[i];
    if (have_same_bits({candidate}, {references[i]})) continue;
    if (!is_computed) {
      throw make_rejection(trial, i, call_result, view_as_bits(candidate).ne(view_as_bits(references[i])),
                           "with bits that differ from the reference");
    }
    const bool is_exact = !is_rule_dtype(candidate.scalar_type()) && !is_quantized_output(trial, i);
    if (is_exact ? has_equivalent_selection(trial, i, context.precision, candidate)
                 : is_within_usable_tolerance(candidate, references[i], *context.options)) {
      continue;
    }
    ObservedErrors errors(has_truth ? truth[i] : references[i], candidate.scalar_type(), trial.get_policy(),
                          get_min_scale(trial, *context.declared_scales, i), is_exact);
    errors.add_run(references[i]);
    rule::GrossErrorCounts counts;
    at::Tensor failing = errors.find_failing_elements(candidate, counts);
    while (rule::needs_perturbed_run(counts)) {
      const Tensors results = run_perturbed_reference(trial, context, has_truth, counts.run_count++);
      if (results.size() != references.size() || results[i].sizes() != candidate.sizes()) continue;
      errors.add_run(results[i]);
      failing = errors.find_failing_elements(candidate, counts);
    }
    if (!rule::has_gross_error(counts)) continue;
    Rejection rejection = make_rejection(
        trial, i, call_result, failing,
        counts.has_non_finite_failure ? "wrong, or with a NaN or infinity mismatch" : "far from the reference");
    if (counts.has_non_finite_failure && rejection.failure.kind == "values") rejection.failure.kind = "non_finite";
    throw Rejection(rejection);
  }
}

}  // namespace kg
