#include "python/extension/tensors.h"

#include "harness/device/tensor_properties.h"
#include "registry/frame.h"
#include "support/error.h"

#include <torch/csrc/autograd/python_variable.h>

#include <format>

namespace kg::python {

py::object wrap_tensor(const at::Tensor& tensor) {
  PyObject* object = THPVariable_Wrap(tensor);
  if (object == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

at::Tensor unwrap_tensor(py::handle object) {
  if (!THPVariable_CheckExact(object.ptr())) {
    throw WrongResult("type", std::format("returned a {}, not a plain torch.Tensor", Py_TYPE(object.ptr())->tp_name));
  }
  const at::Tensor& tensor = THPVariable_Unpack(object.ptr());
  if (tensor.is_nested() || tensor.layout() != at::kStrided || !tensor.has_storage() || tensor.is_meta() ||
      tensor.is_quantized() || is_lazy_tensor(tensor)) {
    throw WrongResult("type", "returned a sparse, nested, quantized, meta or lazy tensor, not a plain dense one");
  }
  if (tensor.is_conj() || tensor.is_neg()) return tensor.detach().resolve_conj().resolve_neg();
  return tensor.requires_grad() ? tensor.detach() : tensor;
}

}  // namespace kg::python
