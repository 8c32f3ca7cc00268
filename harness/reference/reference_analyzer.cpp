#include "harness/reference/reference_analyzer.h"

#include "harness/device/bit_checks.h"
#include "harness/device/tensor_properties.h"
#include "harness/reference/usage_tracer.h"

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <unordered_set>

namespace kg {
namespace {

bool is_differentiable(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_floating_point() && is_rule_dtype(tensor.scalar_type()) && tensor.numel() > 0;
}

Tensors get_generator_states(at::Device device) {
  Tensors states{at::globalContext().defaultGenerator(at::kCPU).get_state()};
  if (device.is_cuda()) states.push_back(at::globalContext().defaultGenerator(device).get_state());
  return states;
}

TrialInputs replace_input(TrialInputs inputs, std::size_t input_index, auto modify) {
  at::Tensor& values = inputs.arguments[input_index].values;
  modify(values = clone_with_layout(values));
  return inputs;
}

/// An interceptor that records the autograd graph even under `no_grad` and through `detach`.
class GraphRecorder {
 public:
  void add_temporary(const at::Tensor& tensor) { temporaries_.insert(get_storage(tensor)); }

  void operator()(InterceptedOp& op) {
    const c10::AutoGradMode grad_mode(true);
    if (op.is_one_of({"detach"})) {
      op.get_arguments()[0] = op.get_arguments()[0].toTensor().alias();
      return;
    }
    for (std::size_t i = 0; i < op.get_arguments().size(); ++i) {
      if (!is_written_argument(op.schema.arguments()[i])) continue;
      map_tensors(op.get_arguments()[i], [&](const at::Tensor& tensor) {
        // The write would attach a graph to a tensor that outlives this run.
        if (!temporaries_.contains(get_storage(tensor))) throw std::runtime_error("the reference has state");
        return tensor;
      });
    }
    const bool is_view = op.is_view();
    const c10::StorageImpl* base =
        is_view && op.get_arguments()[0].isTensor() ? get_storage(op.get_arguments()[0].toTensor()) : nullptr;
    op.run_op(false);
    for (c10::IValue& result : op.get_results()) {
      map_tensors(result, [&](const at::Tensor& tensor) {
        if (get_storage(tensor) != base) add_temporary(tensor);
        return tensor;
      });
    }
  }

 private:
  std::unordered_set<const c10::StorageImpl*> temporaries_;
};

void backpropagate_random_gradients(const Frame& frame, const Tensors& leaves) {
  const c10::AutoGradMode grad_mode(true);
  c10::AutogradState& state = c10::AutogradState::get_tls_state();
  const auto restore = c10::make_scope_exit(
      [&state, was_enabled = state.get_multithreading_enabled()] { state.set_multithreading_enabled(was_enabled); });
  state.set_multithreading_enabled(false);
  Tensors results = frame.outputs;
  for (const InputTensor& input : frame.inputs) {
    if (input.is_in_place) results.push_back(input.values);
  }
  at::Tensor total;
  for (const at::Tensor& result : results) {
    if (!is_differentiable(result) || !result.requires_grad()) continue;
    const at::Tensor sum = (result * at::empty_like(result).uniform_(0.5, 1.5)).sum(at::kFloat);
    total = total.defined() ? total + sum : sum;
  }
  if (total.defined()) total.backward({}, false, false, leaves);
}

}  // namespace

ReferenceUsage ReferenceAnalyzer::trace_usage(const TrialInputs& inputs, bool traces_branches) {
  const at::Device device = evaluator_->get_torch_device();
  const Tensors generator_states = get_generator_states(device);
  std::optional<UsageTracer> tracer;
  const bool is_traced =
      evaluator_
          ->run_observed(inputs, ReferenceMode::altered,
                         [&](const Frame& frame) { return std::ref(tracer.emplace(frame.inputs, traces_branches)); })
          .has_value();
  ReferenceUsage usage{.inputs = std::vector<InputUsage>(inputs.arguments.size())};
  if (is_traced && tracer) usage = tracer->get_usage();
  usage.draws_random_numbers |= !have_same_bits(generator_states, get_generator_states(device));
  if (!evaluator_->get_kernel().raw_pointers || inputs.arguments.size() > 2) return usage;
  const Tensors expected = evaluator_->try_run_reference(inputs);
  for (std::size_t i = 0; i < inputs.arguments.size(); ++i) {
    if (has_logit_invariance(inputs, i, expected))
      usage.inputs[i].logit_dimension = inputs.arguments[i].values.dim() - 1;
  }
  return usage;
}

bool ReferenceAnalyzer::has_logit_invariance(const TrialInputs& inputs, std::size_t input_index,
                                             const Tensors& expected) {
  const InputTensor& input = inputs.arguments[input_index];
  if (input.is_scalable != true || !is_differentiable(input.values) || input.values.dim() == 0 || expected.empty() ||
      !is_differentiable(expected.front())) {
    return false;
  }
  const auto is_invariant = [&](auto modify) {
    const Tensors results = evaluator_->try_run_reference(replace_input(inputs, input_index, modify));
    const at::Tensor original = expected.front().to(at::kFloat);
    return !results.empty() && ((results.front() - original).norm() < original.norm() / 16).template item<bool>();
  };
  return is_invariant([](const at::Tensor& x) { x.add_(1); }) && !is_invariant([](const at::Tensor& x) { x.mul_(2); });
}

Tensors ReferenceAnalyzer::find_zero_gradients(const TrialInputs& inputs) {
  Tensors masks(inputs.arguments.size());
  std::int64_t element_count = 0;
  for (const InputTensor& input : inputs.arguments) element_count += input.values.numel();
  // On a CPU, running out of memory kills the process instead of throwing.
  const bool may_exhaust_memory = evaluator_->get_torch_device().is_cpu() && element_count > std::int64_t{1} << 27;
  if (may_exhaust_memory || std::ranges::any_of(inputs.arguments, &InputTensor::is_output_gradient)) return masks;
  Tensors leaves(masks.size());
  GraphRecorder recorder;
  const auto attach_leaves = [&](Frame& frame) {
    const c10::AutoGradMode grad_mode(true);
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      at::Tensor& values = frame.inputs[i].values;
      // The copy is not a leaf, so the reference may update it in place.
      if (is_differentiable(values)) values = (leaves[i] = values.detach().requires_grad_()).clone();
      recorder.add_temporary(values);
    }
    std::ranges::for_each(frame.outputs, std::bind_front(&GraphRecorder::add_temporary, &recorder));
    return std::ref(recorder);
  };
  const auto compute_gradients = [&](const Frame& frame) {
    Tensors defined_leaves;
    std::ranges::copy_if(leaves, std::back_inserter(defined_leaves), &at::Tensor::defined);
    backpropagate_random_gradients(frame, defined_leaves);
  };
  if (!evaluator_->run_observed(inputs, ReferenceMode::altered, attach_leaves, compute_gradients)) return masks;
  for (std::size_t i = 0; i < masks.size(); ++i) {
    if (!leaves[i].defined() || !leaves[i].grad().defined()) continue;
    const at::Tensor mask = leaves[i].grad().to_dense().eq(0);
    if (mask.any().item<bool>()) masks[i] = mask.to(inputs.arguments[i].values.device());
  }
  return masks;
}

bool ReferenceAnalyzer::is_unread(const TrialInputs& inputs, std::size_t input_index, const at::Tensor& mask,
                                  const Tensors& expected) {
  // A comparison can ignore NaN, and a maximum or a minimum can ignore one of the other two.
  return mask.any().item<bool>() && std::ranges::all_of(std::array<double, 3>{NAN, 1e4, -1e4}, [&](double value) {
           const auto fill = [&](const at::Tensor& tensor) { tensor.masked_fill_(mask, value); };
           return have_same_bits(evaluator_->try_run_reference(replace_input(inputs, input_index, fill)), expected);
         });
}

at::Tensor ReferenceAnalyzer::find_unread_elements(const TrialInputs& inputs, std::size_t input_index,
                                                   const InputUsage& usage) {
  // A table is valid throughout, and a kernel may select from it by a product with one-hot vectors.
  if (usage.is_gathered) return {};
  if (!zero_gradients_) zero_gradients_ = find_zero_gradients(inputs);
  at::Tensor mask = zero_gradients_->at(input_index);
  if (!mask.defined() || mask.dim() == 0) return {};
  if (usage.is_indexed) {
    const at::Tensor slices = mask.reshape({mask.size(0), -1});
    mask = slices.logical_and(slices.all(1, true).logical_not_()).view(mask.sizes());
  }
  if (!mask.any().item<bool>()) return {};
  const Tensors expected = evaluator_->try_run_reference(inputs);
  if (expected.empty()) return {};
  if (is_unread(inputs, input_index, mask, expected)) return mask;
  // A gradient can also be zero by chance, or on the flat side of an activation, but then rarely for a whole row.
  const at::Tensor whole_rows = mask.all(-1, true).expand_as(mask);
  return is_unread(inputs, input_index, whole_rows, expected) ? whole_rows : at::Tensor();
}

}  // namespace kg
