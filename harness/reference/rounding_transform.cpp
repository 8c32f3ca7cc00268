#include "harness/reference/rounding_transform.h"

#include "harness/device/torch_state.h"
#include "harness/reference/float64_transform.h"
#include "harness/reference/selection.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

namespace kg {
namespace {

struct PrecisionTraits {
  int mantissa_bits;
  bool rounds_all_ops, rounds_results;
};

const PrecisionTraits& get_traits(Precision precision) {
  // In the order of the enumeration.
  static constexpr auto traits = std::to_array<PrecisionTraits>({{52, false, false},
                                                                 {10, false, false},
                                                                 {10, true, true},
                                                                 {7, true, true},
                                                                 {3, true, true},
                                                                 {5, false, false},
                                                                 {10, false, true},
                                                                 {7, false, true},
                                                                 {3, false, false}});
  return traits.at(static_cast<std::size_t>(precision));
}

bool is_inexact_op(const InterceptedOp& op) {
  return op.is_product() ||
         op.is_one_of({"add",  "sub",     "rsub",       "mul",         "div",   "true_divide", "reciprocal",
                       "sum",  "mean",    "cumsum",     "var",         "std",   "norm",        "linalg_vector_norm",
                       "exp",  "exp2",    "log",        "log2",        "pow",   "sqrt",        "rsqrt",
                       "tanh", "sigmoid", "silu",       "gelu",        "sin",   "cos",         "softplus",
                       "dot",  "mv",      "layer_norm", "log_softmax", "cdist", "softmax",     "rms_norm"});
}

at::Tensor round_to_precision(const at::Tensor& values, Precision precision) {
  if (precision == Precision::float16 || precision == Precision::float16_products) return values.to(at::kHalf);
  if (precision == Precision::bfloat16 || precision == Precision::bfloat16_products) return values.to(at::kBFloat16);
  const at::Tensor wide = values.to(at::kFloat).contiguous();
  if (precision == Precision::int8) {
    // One symmetric scale for the tensor is the coarsest usual scheme. A bias is not quantized.
    if (wide.dim() < 2 || wide.numel() == 0) return values;
    const at::Tensor step = wide.nan_to_num(0, 0, 0).abs_().max().div_(127).clamp_min_(0x1p-100);
    return (wide / step).round_().mul_(step);
  }
  // Tensor cores truncate float32 to TF32. fp8 keeps float32's range here, since its kernels scale their values.
  const int step = 1 << (23 - get_traits(precision).mantissa_bits);
  const at::Tensor truncated =
      (wide.view(at::kInt) + (precision == Precision::tf32 ? 0 : step / 2)).bitwise_and_(-step).view(at::kFloat);
  return at::where(values.isfinite().logical_and_(truncated.isfinite()), truncated, values);
}

void add_jitter(const at::Tensor& values, bool is_sum_of_products) {
  const at::ScalarType dtype = values.scalar_type();
  const double relative_amplitude = std::max(dtype == at::kDouble ? 0x1p-48 : 0x1p-20, 2 * get_roundoff(dtype));
  const at::Tensor wide = values.to(at::kDouble);
  const at::Tensor finite = wide.nan_to_num(0, 0, 0);
  at::Tensor amplitude = finite.abs() * relative_amplitude;
  // The rounding error of a sum is proportional to its partial sums, even if the total is small.
  if (is_sum_of_products) amplitude += finite.square().mean().sqrt() * relative_amplitude;
  values.copy_(wide + at::empty_like(amplitude).uniform_(-1, 1) * amplitude);
}

void select_with_random_ties(InterceptedOp& op) {
  const at::Tensor values = op.get_arguments()[0].toTensor();
  const at::Tensor wide = values.to(at::kDouble);
  op.get_arguments()[0] = wide * at::empty_like(wide).uniform_(1, 1 + 0x1p-40);
  op.run_op(false);
  for (c10::IValue& result : op.get_results()) {
    map_tensors(result, [&](const at::Tensor& chosen) {
      return chosen.is_floating_point() ? chosen.to(values.scalar_type()) : chosen;
    });
  }
}

/// Flash attention computes the row sum of P * dP as that of O * dO, from an output O that was rounded.
void run_softmax_backward_with_error(InterceptedOp& op, double roundoff) {
  const at::Tensor gradient = op.get_arguments()[0].toTensor().to(at::kFloat);
  const at::Tensor probabilities = op.get_arguments()[1].toTensor();
  const at::Tensor row_rms = gradient.square().mean(op.get_arguments()[2].toInt(), true).sqrt_();
  op.run_op(false);
  op.get_results()[0].toTensor().variable_data().add_(probabilities * at::empty_like(row_rms).normal_(0, roundoff / 2) *
                                                      row_rms);
}

bool is_vector(const at::Tensor& tensor) {
  return std::ranges::count_if(std::views::zip(tensor.sizes(), tensor.strides()), [](const auto& dimension) {
           return std::get<0>(dimension) > 1 && std::get<1>(dimension) != 0;
         }) <= 1;
}

/// Whether `op` computes positions, or angles from positions and a vector of frequencies, or a function of these only.
bool is_position_op(const InterceptedOp& op, const std::unordered_set<const c10::StorageImpl*>& exact_storages) {
  bool has_position = op.is_one_of({"arange"});
  int vector_count = 0;
  bool has_other_operand = false;
  for (c10::IValue& argument : op.get_arguments()) {
    map_tensors(argument, [&](const at::Tensor& tensor) {
      if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return tensor;
      const bool is_index = at::isIntegralType(tensor.scalar_type(), false) && tensor.itemsize() >= 4;
      if (is_index || exact_storages.contains(get_storage(tensor))) {
        has_position = true;
      } else if (tensor.layout() == at::kStrided && is_vector(tensor)) {
        ++vector_count;
      } else {
        has_other_operand = true;
      }
      return tensor;
    });
  }
  const int max_vector_count = op.is_one_of({"mul", "div", "outer", "matmul", "mm", "bmm", "einsum"}) ? 1 : 0;
  return has_position && !has_other_operand && vector_count <= max_vector_count;
}

bool is_too_precise(const at::Tensor& tensor, Precision precision) {
  return is_narrow_float(tensor.scalar_type()) && !tensor.is_complex() &&
         get_roundoff(tensor.scalar_type()) < get_roundoff(precision) &&
         !tensor.unsafeGetTensorImpl()->is_wrapped_number() && tensor.layout() == at::kStrided;
}

void round_scalar(c10::IValue& value, Precision precision) {
  const auto round_number = [&](double number) {
    return round_to_precision(at::scalar_tensor(number, at::kFloat), precision).item<double>();
  };
  if (value.isDouble()) value = round_number(value.toDouble());
  if (value.isTensor() && value.toTensor().defined() && value.toTensor().unsafeGetTensorImpl()->is_wrapped_number() &&
      value.toTensor().is_floating_point()) {
    value = at::scalar_tensor(round_number(value.toTensor().item<double>()), at::kDouble);
    value.toTensor().unsafeGetTensorImpl()->set_wrapped_number(true);
  }
}

/// Values are modified through `variable_data`, which autograd does not track, so the rounding has a gradient of 1.
void round_operands(InterceptedOp& op, RoundingTransform& transform) {
  for (std::size_t i = 0; i < op.get_arguments().size(); ++i) {
    if (is_written_argument(op.schema.arguments()[i])) continue;
    if (transform.rounds_scalars) round_scalar(op.get_arguments()[i], transform.precision);
    map_tensors(op.get_arguments()[i], [&](const at::Tensor& operand) {
      if (!is_too_precise(operand, transform.precision)) return operand;
      transform.has_rounded = true;
      at::Tensor copy = operand.clone();
      copy.variable_data().copy_(round_to_precision(operand.variable_data(), transform.precision));
      return copy;
    });
  }
}

}  // namespace

double get_roundoff(Precision precision) { return std::ldexp(0.5, -get_traits(precision).mantissa_bits); }

double get_roundoff(at::ScalarType dtype) {
  if (dtype == at::kHalf) return 0x1p-11;
  if (dtype == at::kBFloat16) return 0x1p-8;
  if (c10::isFloat8Type(dtype)) return dtype == at::kFloat8_e5m2 ? 0x1p-3 : 0x1p-4;
  return dtype == at::kFloat ? 0x1p-24 : 0x1p-53;
}

void RoundingTransform::operator()(InterceptedOp& op) {
  if (op.get_name() == "scaled_dot_product_attention" && precision != Precision::full &&
      (decomposes_attention || is_too_precise(op.get_arguments()[0].toTensor(), precision))) {
    is_inside_attention = true;
    run_with_math_attention([&] { op.run_op(true); });
    is_inside_attention = false;
    return;
  }
  if (op.get_name().starts_with("scaled_dot_product_attention_math")) return op.run_op(true);

  const PrecisionTraits& traits = get_traits(precision);
  const bool is_exact = precision != Precision::full && is_position_op(op, exact_storages);
  const bool is_computed = !is_exact && !op.is_view();
  const bool rounds = is_computed && (op.is_product() || traits.rounds_all_ops);
  if (rounds && !op.is_one_of({"sin", "cos", "polar"})) round_operands(op, *this);
  if (jitter && is_selection_op(op) && op.get_arguments()[0].toTensor().is_floating_point()) {
    select_with_random_ties(op);
  } else if (perturbs_softmax_gradient && op.get_name() == "softmax_backward_data") {
    run_softmax_backward_with_error(op, get_roundoff(precision));
    has_rounded = true;
  } else {
    op.run_op(false);
  }
  for (c10::IValue& result : op.get_results()) {
    map_tensors(result, [&](const at::Tensor& tensor) {
      if (is_exact && tensor.is_floating_point()) exact_storages.insert(get_storage(tensor));
      if (!is_exact) exact_storages.erase(get_storage(tensor));
      if (!is_computed || !tensor.is_non_overlapping_and_dense() ||
          get_widened_dtype(tensor.scalar_type()) != at::kDouble) {
        return tensor;
      }
      const at::Tensor values = tensor.variable_data();
      if (jitter && is_inexact_op(op)) add_jitter(values, op.is_product());
      if (rounds && traits.rounds_results && is_too_precise(tensor, precision)) {
        values.copy_(round_to_precision(values, precision));
        // Eager attention overflows float16 earlier, since it scales the logits after the product.
        const bool is_float16 = get_roundoff(precision) == get_roundoff(at::kHalf);
        if (jitter && is_inside_attention && is_float16 && op.is_product())
          values.masked_fill_(values.abs().gt(4096), INFINITY);
      }
      return tensor;
    });
  }
}

}  // namespace kg
