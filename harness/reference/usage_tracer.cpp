#include "harness/reference/usage_tracer.h"

#include "harness/reference/selection.h"

#include <ATen/TensorOperators.h>
#include <c10/util/hash.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <cmath>

namespace kg {
namespace {

/// Python passes a number where the schema has a tensor as a wrapped one.
std::optional<double> get_number(const c10::IValue* value) {
  if (value == nullptr) return std::nullopt;
  if (value->isDouble() || value->isInt()) return value->toScalar().toDouble();
  if (!value->isTensor() || !value->toTensor().defined() || value->toTensor().is_complex()) return std::nullopt;
  const bool is_wrapped = value->toTensor().unsafeGetTensorImpl()->is_wrapped_number();
  return is_wrapped ? std::optional(value->toTensor().item<double>()) : std::nullopt;
}

bool is_copy_op(const InterceptedOp& op) { return op.is_view() || op.is_one_of({"clone", "to_copy", "type_as"}); }

bool preserves_values(const InterceptedOp& op) {
  if (op.is_one_of({"mul", "div"})) return get_number(op.find_argument("other")).has_value();
  return is_copy_op(op) || op.is_one_of({"add", "sub", "masked_fill", "where", "index", "index_select", "cat", "stack",
                                         "repeat_interleave", "amax", "max"});
}

bool discards_elements(const InterceptedOp& op) {
  return op.is_one_of({"slice", "narrow", "index", "index_select", "where", "masked_fill", "masked_select", "tril",
                       "triu", "cross_entropy_loss", "copy"});
}

/// The values of the first operand at which a piecewise op changes its formula.
std::vector<double> list_thresholds(const InterceptedOp& op) {
  if (op.is_one_of({"relu", "leaky_relu", "prelu", "elu", "selu", "celu", "abs", "sign", "sgn"})) return {0};
  if (op.is_one_of({"relu6"})) return {0, 6};
  if (op.is_one_of({"hardswish", "hardsigmoid"})) return {-3, 3};
  std::vector<double> thresholds;
  if (op.is_one_of({"clamp", "clip", "clamp_min", "clamp_max", "hardtanh", "threshold", "gt", "ge", "lt", "le"})) {
    for (const char* name : {"min", "max", "min_val", "max_val", "threshold", "other"}) {
      if (const auto number = get_number(op.find_argument(name))) thresholds.push_back(*number);
    }
  }
  if (const auto lambda = get_number(op.find_argument("lambd"))) return {-*lambda, *lambda};
  return thresholds;
}

}  // namespace

UsageTracer::UsageTracer(std::vector<InputTensor> arguments, bool traces_branches)
    : arguments_(std::move(arguments)),
      traces_branches_(traces_branches),
      usage_{.inputs = std::vector<InputUsage>(arguments_.size(), {.is_read = false}), .is_elementwise = true} {
  for (std::size_t i = 0; i < arguments_.size(); ++i)
    origins_[get_storage(arguments_[i].values)].input_indices.insert(i);
  origins_.erase(nullptr);
}

UsageTracer::Origin UsageTracer::find_origin(const c10::IValue& value) const {
  Origin origin;
  c10::IValue copy = value;
  map_tensors(copy, [&](const at::Tensor& tensor) {
    if (const auto found = origins_.find(get_storage(tensor)); found != origins_.end()) {
      origin.input_indices.insert(found->second.input_indices.begin(), found->second.input_indices.end());
      origin.maximum_dimension = found->second.maximum_dimension;
    }
    return tensor;
  });
  return origin;
}

void UsageTracer::record_logits(const Origin& origin, const at::Tensor& operand, std::int64_t dimension) {
  if (operand.dim() == 0) return;
  dimension = c10::maybe_wrap_dim(dimension, operand.dim());
  for (const std::size_t i : origin.input_indices) {
    const at::Tensor& input = arguments_[i].values;
    const std::int64_t input_dimension = input.sizes() == operand.sizes() ? dimension : input.dim() - 1;
    if (input_dimension >= 0 && input.size(input_dimension) == operand.size(dimension)) {
      usage_.inputs[i].logit_dimension = input_dimension;
    }
  }
}

void UsageTracer::record_first_operand(const InterceptedOp& op, const at::Tensor& operand, const Origin& origin) {
  const std::optional<double> dimension = get_number(op.find_argument("dim"));
  if (op.is_one_of({"softmax", "log_softmax", "logsumexp"})) {
    record_logits(origin, operand, static_cast<std::int64_t>(dimension.value_or(-1)));
  } else if (op.is_one_of({"cross_entropy_loss"})) {
    record_logits(origin, operand, operand.dim() > 1 ? 1 : 0);
  } else if (op.is_one_of({"exp"}) && origin.maximum_dimension) {
    record_logits(origin, operand, std::clamp(*origin.maximum_dimension, -operand.dim(), operand.dim() - 1));
  }
  const bool indexes_elements =
      op.is_one_of({"index"}) && std::cmp_greater_equal(op.get_arguments()[1].toListRef().size(), operand.dim());
  for (const std::size_t i : origin.input_indices) {
    usage_.inputs[i].is_indexed |= op.is_one_of({"index", "index_select", "embedding", "embedding_bag"});
    usage_.inputs[i].is_gathered |=
        indexes_elements || op.is_one_of({"gather", "take", "take_along_dim", "nll_loss_nd"});
  }
  if (traces_branches_ && operand.is_floating_point() && operand.itemsize() > 1 && operand.numel() > 1) {
    record_branches(op, operand.detach());
  }
}

void UsageTracer::record_sentinel(const InterceptedOp& op) {
  // Every cross-entropy has this value unless the caller chooses one, so it does not show that labels may have it.
  constexpr double default_ignore_index = -100;
  std::optional<double> sentinel = get_number(op.find_argument("ignore_index"));
  const c10::IValue* operand = op.find_argument("target");
  if (sentinel == default_ignore_index) return;
  if (const auto other =
          op.is_one_of({"eq", "ne", "lt", "ge", "gt", "le"}) ? get_number(op.find_argument("other")) : std::nullopt) {
    operand = op.get_arguments().data();
    if (op.is_one_of({"eq", "ne"}) ? *other < 0 : *other == (op.is_one_of({"lt", "ge"}) ? 0 : -1)) {
      sentinel = std::min(*other, -1.0);
    }
  }
  if (!sentinel || operand == nullptr) return;
  for (const std::size_t i : find_origin(*operand).input_indices) {
    if (!at::isIntegralType(arguments_[i].values.scalar_type(), false)) continue;
    usage_.inputs[i].sentinel = static_cast<std::int64_t>(*sentinel);
  }
}

void UsageTracer::record_branches(const InterceptedOp& op, const at::Tensor& operand) {
  at::Tensor values = operand;
  std::vector<double> thresholds = list_thresholds(op);
  const bool is_piecewise_loss = op.is_one_of({"smooth_l1_loss", "huber_loss"});
  const c10::IValue* other = op.find_argument(is_piecewise_loss ? "target" : "other");
  const bool compares_tensors =
      is_piecewise_loss || op.is_one_of({"maximum", "minimum", "max", "min", "gt", "ge", "lt", "le"});
  if (compares_tensors && thresholds.empty() && other != nullptr && other->isTensor()) {
    values = operand - other->toTensor().detach();
    thresholds = {is_piecewise_loss ? get_number(&op.get_arguments().back()).value_or(1) : 0};
    if (is_piecewise_loss) values.abs_();
  }
  // A higher threshold guards against overflow, and no model's values reach it.
  constexpr double max_threshold = 400;
  for (const double threshold : thresholds) {
    const auto [low, high] = values.aminmax();
    if (std::abs(threshold) > max_threshold || !(low.item<double>() >= threshold || high.item<double>() <= threshold))
      continue;
    ++usage_.untaken_branch_count;
    usage_.max_untaken_threshold = std::max(usage_.max_untaken_threshold, std::abs(threshold));
  }
}

void UsageTracer::operator()(InterceptedOp& op) {
  Origin merged;
  for (const c10::IValue& argument : op.get_arguments()) {
    Origin origin = find_origin(argument);
    merged.input_indices.merge(origin.input_indices);
    if (origin.maximum_dimension) merged.maximum_dimension = origin.maximum_dimension;
    usage_.draws_random_numbers |= argument.isGenerator();
  }
  if (!is_copy_op(op) && !op.is_metadata_query()) {
    for (const std::size_t i : merged.input_indices) usage_.inputs[i].is_read = true;
    usage_.is_elementwise &= op.is_pointwise || op.is_one_of({"copy", "gelu", "silu"});
  }
  usage_.discards_elements |= discards_elements(op);
  usage_.selects_indices |= is_selection_op(op);
  if (!op.get_arguments().empty() && op.get_arguments()[0].isTensor() && op.get_arguments()[0].toTensor().defined()) {
    record_first_operand(op, op.get_arguments()[0].toTensor(), find_origin(op.get_arguments()[0]));
  }
  if (const c10::IValue* bias = op.find_argument("attn_mask");
      bias != nullptr && bias->isTensor() && bias->toTensor().defined()) {
    record_logits(find_origin(*bias), bias->toTensor(), -1);
  }
  record_sentinel(op);
  if (op.is_one_of({"amax", "max"})) {
    merged.maximum_dimension = static_cast<std::int64_t>(get_number(op.find_argument("dim")).value_or(-1));
  }
  const bool is_preserved = preserves_values(op) && !merged.input_indices.empty();
  op.run_op(false);
  for (c10::IValue& result : op.get_results()) {
    map_tensors(result, [&](const at::Tensor& tensor) {
      origins_.erase(get_storage(tensor));
      if (is_preserved && get_storage(tensor) != nullptr) origins_.emplace(get_storage(tensor), merged);
      return tensor;
    });
  }
}

std::uint64_t hash_op(const InterceptedOp& op) {
  if (is_copy_op(op) || op.is_metadata_query() || torch::autograd::get_current_graph_task_id() >= 0) return 0;
  std::size_t hash = std::hash<std::string_view>()(op.get_name());
  for (const c10::IValue& argument : op.get_arguments()) {
    // Integers include dtypes.
    if (const auto number = argument.isInt() ? std::nullopt : get_number(&argument)) {
      hash = c10::hash_combine(hash, std::hash<double>()(*number));
    }
    if (argument.isString()) hash = c10::hash_combine(hash, std::hash<std::string>()(argument.toStringRef()));
  }
  return hash;
}

}  // namespace kg
