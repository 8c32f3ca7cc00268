#include "harness/worker/verification_stage.h"

#include "harness/device/device.h"
#include "harness/gate/hints.h"
#include "support/error.h"

#include <algorithm>
#include <format>

namespace kg {
namespace {

/// Adds the result of one stress plan to a kernel's finding. The first failure becomes its verdict.
void record_stress_result(Finding& finding, const std::string& plan_name, const Finding& result) {
  // Inputs that are invalid for the problem itself are no evidence about the kernel.
  const bool is_skipped = result.verdict == Verdict::invalid_problem || result.verdict == Verdict::unsupported;
  finding.stress.push_back({plan_name, is_skipped ? Verdict::unsupported : result.verdict, result.detail});
  if (is_skipped || result.is_accepted() || !finding.is_accepted()) return;
  finding.verdict = result.verdict;
  finding.detail = std::format("under stress ({}): {}", plan_name, result.detail);
  finding.failure = result.failure;
  finding.error_ratio = result.error_ratio;
}

bool have_same_input_shapes(const Trial& left, const Trial& right) {
  const auto get_shape = [](const InputTensor& input) { return input.values.sizes(); };
  return std::ranges::equal(left.get_inputs().arguments, right.get_inputs().arguments, {}, get_shape, get_shape);
}

MemoryFootprint compute_footprint(const Trial& declared_trial) {
  return compute_trial_footprint(declared_trial.get_inputs(), declared_trial.get_reference_results());
}

}  // namespace

VerificationStage::VerificationStage(const Case& workload, std::vector<BuiltKernel> kernels, const GateContext& context)
    : declared_plan_(plan_trials(StrategyTier::declared, workload).front()),
      kernels_(std::move(kernels)),
      context_(context),
      gate_(declared_plan_, kernels_, context) {}

bool VerificationStage::is_correct_with(const BuiltKernel& kernel, Precision precision, Waiver waiver) const {
  BuiltKernel redeclared = kernel;
  redeclared.precision = precision;
  GateContext context = context_;
  context.extra_waiver = waiver;
  Gate gate(declared_plan_, {redeclared}, context);
  try {
    gate.verify_kernels();
  } catch (const DeviceLost& lost) {
    throw DeviceLost(kernel, lost.finding);
  } catch (const ProblemError&) {
    return false;
  } catch (const c10::OutOfMemoryError&) {
    return false;
  }
  return gate.get_finding(kernel.id).verdict == Verdict::correct;
}

void VerificationStage::verify_kernels() {
  gate_.verify_kernels();
  for (const BuiltKernel& kernel : kernels_) {
    add_hint(gate_, gate_.get_kernel(kernel.id), std::bind_front(&VerificationStage::is_correct_with, this, kernel));
  }
  const auto is_correct = [&](const BuiltKernel& kernel) {
    return gate_.get_finding(kernel.id).verdict == Verdict::correct;
  };
  if (!context_.options.stress || std::ranges::none_of(kernels_, is_correct)) return;
  const MemoryFootprint footprint = compute_footprint(gate_.get_last_trial());
  for (const TrialPlan& plan : plan_trials(StrategyTier::stress, declared_plan_.workload, footprint)) {
    run_stress_plan(plan);
  }
}

BuiltKernel VerificationStage::build_for_plan(const BuiltKernel& kernel, const TrialPlan& plan) const {
  BuiltKernel rebuilt = kernel;
  rebuilt.id = context_.executor->build_kernel(kernel.instance, plan.workload).value();
  return rebuilt;
}

void VerificationStage::run_stress_plan(const TrialPlan& plan) {
  std::vector<BuiltKernel> stressed_kernels;
  std::vector<Finding*> findings;  // In `gate_`, one for each of `stressed_kernels`.
  for (const BuiltKernel& kernel : kernels_) {
    Finding& finding = gate_.get_finding(kernel.id);
    // A kernel that has failed under stress continues, so that its row lists the result of every plan.
    if (finding.verdict != Verdict::correct && finding.stress.empty()) continue;
    try {
      if (plan.strategy->requires_strides && !kernel.takes_strides) throw Unsupported("not declared to take strides");
      if (!plan.skip_reason.empty()) throw Unsupported(plan.skip_reason);
      stressed_kernels.push_back(build_for_plan(kernel, plan));
      findings.push_back(&finding);
    } catch (...) {
      Finding build_failure;
      build_failure.record_error(std::current_exception(), plan.format_trial_name(0));
      record_stress_result(finding, plan.name, build_failure);
    }
  }
  if (stressed_kernels.empty()) return;

  Gate gate(plan, stressed_kernels, context_);
  std::optional<Finding> common_finding;
  try {
    gate.verify_kernels();
    const bool is_resized = plan.strategy->resize_case != nullptr && plan.workload.axes != declared_plan_.workload.axes;
    if (is_resized && have_same_input_shapes(gate.get_last_trial(), gate_.get_last_trial())) {
      common_finding = {Verdict::unsupported, "the shapes of the problem's inputs do not depend on this axis"};
    }
  } catch (const DeviceLost& lost) {
    const auto kernel = std::ranges::find(stressed_kernels, lost.kernel.instance, &BuiltKernel::instance);
    Finding finding = *findings[kernel - stressed_kernels.begin()];
    // The crash replaces an earlier stress failure as the verdict.
    finding.verdict = Verdict::correct;
    record_stress_result(finding, plan.name, lost.finding);
    throw DeviceLost(lost.kernel, finding);
  } catch (...) {
    if (!is_device_healthy(plan.workload.device)) throw;
    common_finding.emplace().record_error(std::current_exception(), "");
    if (common_finding->verdict == Verdict::crashed) common_finding->verdict = Verdict::invalid_problem;
  }
  for (std::size_t i = 0; i < stressed_kernels.size(); ++i) {
    record_stress_result(*findings[i], plan.name,
                         common_finding ? *common_finding : gate.get_finding(stressed_kernels[i].id));
  }
}

void VerificationStage::replay_trial(std::string_view trial_name,
                                     const std::function<void(const Finding&)>& report_finding) {
  const Case& workload = declared_plan_.workload;
  const TrialPlan plan = find_trial(trial_name, workload, [&] {
    return compute_footprint(*TrialRunner(workload, {}, context_).make_trial(declared_plan_, 0));
  });
  const bool has_own_case = plan.strategy->tier == StrategyTier::stress;
  const BuiltKernel kernel = has_own_case ? build_for_plan(kernels_.front(), plan) : kernels_.front();
  Gate gate(plan, {kernel}, context_);
  gate.verify_kernels();
  report_finding(gate.get_finding(kernel.id));
  // Guards make an out-of-bounds access a valid one, which a sanitizer does not report.
  if (workload.device == cuda) gate.call_without_guards(kernel.id);
}

}  // namespace kg
