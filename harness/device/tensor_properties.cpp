#include "harness/device/tensor_properties.h"

namespace kg {

bool is_rule_dtype(at::ScalarType dtype) {
  return dtype == at::kDouble || dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16 ||
         at::isComplexType(dtype);
}

bool has_python_dispatch(const at::Tensor& tensor) { return tensor.key_set().has(c10::DispatchKey::Python); }

bool is_lazy_tensor(const at::Tensor& tensor) {
  return tensor.key_set().has_any(
      c10::DispatchKeySet{c10::DispatchKey::Python, c10::DispatchKey::Functionalize, c10::DispatchKey::ZeroTensor});
}

}  // namespace kg
