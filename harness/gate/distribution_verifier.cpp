#include "harness/gate/distribution_verifier.h"

#include "harness/device/bit_checks.h"
#include "harness/gate/finding.h"
#include "harness/rule/distribution_test.h"
#include "support/error.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <format>

namespace kg {
namespace {

constexpr std::int64_t pilot_run_count = 16;
constexpr std::int64_t max_tested_element_count = 32768;
// A statistic may differ by this much, since rounding differences that are no bug also shift it.
constexpr double statistic_tolerance = 0x1p-8;
// Every usual block size divides this, so blocks that share a seed are correlated at this distance.
constexpr std::int64_t block_distance = 4096;

// In the order of the columns of `compute_statistics`.
constexpr std::array statistic_names{"the fraction of zeros",
                                     "the mean",
                                     "the mean magnitude",
                                     "the variance",
                                     "the mean absolute deviation",
                                     "the frequency of its values in the reference",
                                     "the fraction of values that the reference also produces",
                                     "the correlation of adjacent elements",
                                     "the correlation of adjacent rows",
                                     "the correlation of distant blocks",
                                     "the fraction of non-finite values"};

at::Tensor stack_calls(const DistributionVerifier::Sample& sample, std::size_t result_index) {
  Tensors runs;
  for (const Tensors& results : sample) runs.push_back(results[result_index]);
  return at::stack(runs);
}

/// Returns a mask of the columns in which `first` is significantly greater than `second`. Both are sorted by column.
at::Tensor find_greater_columns(const at::Tensor& first, const at::Tensor& second, const at::Tensor& tolerance,
                                std::int64_t test_count) {
  rule::RankPairs ranks = rule::get_critical_ranks(first.size(0), second.size(0), test_count * first.size(1));
  const auto select_ranks = [](const at::Tensor& sorted, std::vector<std::int64_t>& indices) {
    return sorted.index_select(0, at::from_blob(indices.data(), {std::ssize(indices)}, at::kLong).to(sorted.device()));
  };
  if (ranks.first.empty()) return at::zeros_like(first[0], at::kBool);
  return select_ranks(first, ranks.first).gt(select_ranks(second, ranks.second) + tolerance).any(0);
}

at::Tensor sort_columns(const at::Tensor& matrix) { return std::get<0>(matrix.t().contiguous().sort(1)).t(); }

}  // namespace

bool DistributionVerifier::has_random_results(const Trial& trial) {
  for (std::int64_t run = 0; run < pilot_run_count; ++run) {
    if (!have_same_bits(trial.get_evaluator().try_run_reference(trial.get_inputs()), trial.get_reference_results()))
      return true;
  }
  return false;
}

void DistributionVerifier::add_call(Sample& sample, const Tensors& results) {
  constexpr double non_finite_value = 1e30;
  Tensors& reduced = sample.emplace_back();
  for (const at::Tensor& result : results) {
    const at::Tensor flat = resolve_to_real(result).flatten().to(at::kFloat);
    const std::int64_t half = max_tested_element_count / 2;
    const at::Tensor tested = flat.numel() <= 2 * half ? flat : at::cat({flat.slice(0, 0, half), flat.slice(0, -half)});
    const at::Tensor non_finite_fraction =
        flat.isfinite().logical_not_().sum(at::kFloat).div_(std::max<std::int64_t>(flat.numel(), 1));
    reduced.push_back(at::cat(
        {tested.nan_to_num(non_finite_value, non_finite_value, -non_finite_value), non_finite_fraction.view(1)}));
  }
}

at::Tensor DistributionVerifier::compute_statistics(const ResultModel& model, const at::Tensor& runs) {
  const at::Tensor values = runs.slice(1, 0, -1);
  const at::Tensor differences = values - model.mean;
  constexpr double max_score = 8;
  const at::Tensor scores = (differences - differences.clamp(-model.tolerance, model.tolerance))
                                .div_(model.deviation)
                                .clamp_(-max_score, max_score);
  const at::Tensor outward_scores = scores * model.mean.sign();
  at::Tensor match_counts = at::zeros_like(values);
  for (const at::Tensor& run : model.pilot.unbind()) match_counts += (values - run).abs_().le_(model.tolerance);
  const auto compute_correlation = [&](std::int64_t distance) {
    return (outward_scores * outward_scores.roll(distance, 1)).mean(1);
  };
  return at::stack(
      {values.eq(0).mean(1, false, at::kFloat), scores.mean(1), outward_scores.mean(1), scores.square().mean(1),
       scores.abs().mean(1), match_counts.mean(1) / pilot_run_count, match_counts.gt(0).mean(1, false, at::kFloat),
       compute_correlation(1), compute_correlation(model.row_length), compute_correlation(block_distance),
       // Exempts this statistic from the tolerance.
       runs.select(1, -1) * 0x1p40},
      1);
}

DistributionVerifier::DistributionVerifier(const Trial& trial, Precision precision) : trial_name_(trial.get_name()) {
  const Tensors& references = trial.get_reference_results();
  std::int64_t element_count = 0;
  for (const at::Tensor& result : references) element_count += result.numel();
  sample_count_ = rule::get_distribution_sample_count(element_count);
  Sample sample;
  for (std::int64_t run = 0; run < pilot_run_count + sample_count_; ++run) {
    TrialInputs inputs = trial.get_inputs();
    const Tensors results = trial.get_evaluator().run_reference(inputs);
    if (!std::ranges::equal(results, references, {}, &at::Tensor::sizes, &at::Tensor::sizes)) {
      throw ProblemError(
          "the reference differs from run to run in the shapes of its results, so the op needs its own check");
    }
    add_call(sample, results);
  }
  for (std::size_t i = 0; i < references.size(); ++i) {
    const at::Tensor& reference = references[i];
    ResultModel& model = models_.emplace_back(trial.get_result_name(i), reference.dim() == 0 ? 1 : reference.size(-1));
    if (reference.numel() == 0) continue;
    if (reference.is_floating_point()) {
      model.relative_tolerance =
          std::max({0x1p-14, 4 * get_roundoff(reference.scalar_type()), 4 * get_roundoff(precision)});
    }
    const at::Tensor all_runs = stack_calls(sample, i);
    const at::Tensor runs = all_runs.slice(0, pilot_run_count);
    model.pilot = all_runs.slice(0, 0, pilot_run_count).slice(1, 0, -1).clone();
    model.mean = model.pilot.mean(0);
    const at::Tensor magnitudes = model.pilot.abs().amax(0);
    model.tolerance = (magnitudes + magnitudes.median()) * model.relative_tolerance;
    model.deviation = model.pilot.to(at::kDouble).std(0).to(at::kFloat).add_(model.tolerance).clamp_min_(1e-30);
    model.sorted_values = sort_columns(runs.slice(1, 0, -1));
    model.sorted_statistics = sort_columns(compute_statistics(model, runs));
    model.is_always_different = (runs.diff(1, 0).slice(1, 0, -1).abs_() > model.tolerance).any(1).all().item<bool>();
  }
}

void DistributionVerifier::verify_sample(const Sample& sample) const {
  // Each result has one family of tests for its statistics and one for its elements.
  const auto test_count = 2 * std::ssize(models_);
  for (std::size_t i = 0; i < models_.size(); ++i) {
    const ResultModel& model = models_[i];
    if (!model.pilot.defined()) continue;
    const auto reject = [&](const std::string& description) {
      throw Rejection(std::format("{}: {}", model.name, description),
                      {.kind = "distribution", .tensor = model.name, .trial = trial_name_});
    };
    const at::Tensor runs = stack_calls(sample, i);
    if (model.is_always_different && runs.size(0) > pilot_run_count && runs.eq(runs[0]).all().item<bool>()) {
      reject(std::format("the same in all {} calls, but the reference is random", runs.size(0)));
    }
    const at::Tensor statistics = sort_columns(compute_statistics(model, runs));
    const at::Tensor tolerance = at::zeros_like(statistics[0]).fill_(statistic_tolerance + model.relative_tolerance);
    for (const bool is_higher : {true, false}) {
      const at::Tensor columns = is_higher
                                     ? find_greater_columns(statistics, model.sorted_statistics, tolerance, test_count)
                                     : find_greater_columns(model.sorted_statistics, statistics, tolerance, test_count);
      if (!columns.any().item<bool>()) continue;
      reject(std::format("another distribution than the reference's over {} calls: {} is too {}", runs.size(0),
                         statistic_names.at(columns.nonzero()[0].item<std::int64_t>()), is_higher ? "high" : "low"));
    }
    const at::Tensor values = sort_columns(runs.slice(1, 0, -1));
    const auto failing_count =
        find_greater_columns(values, model.sorted_values, model.tolerance, test_count)
            .logical_or_(find_greater_columns(model.sorted_values, values, model.tolerance, test_count))
            .count_nonzero()
            .item<std::int64_t>();
    if (failing_count > 0) {
      reject(std::format("{} of {} tested elements have another distribution than the reference's over {} calls",
                         failing_count, values.size(1), runs.size(0)));
    }
  }
}

}  // namespace kg
