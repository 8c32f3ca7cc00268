#include "harness/reference/selection.h"

namespace kg {

bool is_selection_op(const InterceptedOp& op) {
  const bool has_dimension = op.find_argument("dim") != nullptr;
  if (!has_dimension ||
      !op.is_one_of({"topk", "sort", "argsort", "argmax", "argmin", "max", "min", "kthvalue", "median"})) {
    return false;
  }
  const c10::IValue* stable = op.find_argument("stable");
  const c10::IValue& dimension = *op.find_argument("dim");
  return (stable == nullptr || !stable->isBool() || !stable->toBool()) && (dimension.isInt() || dimension.isNone()) &&
         !op.schema.is_mutable();
}

void record_selection(InterceptedOp& op, const Interceptor& next, std::vector<Selection>& selections) {
  if (!is_selection_op(op)) return next(op);
  const c10::IValue dimension = *op.find_argument("dim");
  at::Tensor values = op.get_arguments()[0].toTensor().detach().clone();
  if (dimension.isNone() || values.dim() == 0) values = values.flatten();
  next(op);
  const std::int64_t selected_dimension = dimension.isNone() ? 0 : c10::maybe_wrap_dim(dimension.toInt(), values.dim());
  std::vector<std::int64_t> shape = values.sizes().vec();
  shape[selected_dimension] = -1;
  if (values.numel() > 0)
    selections.push_back({values, op.get_results().back().toTensor().reshape(shape).clone(), selected_dimension});
}

}  // namespace kg
