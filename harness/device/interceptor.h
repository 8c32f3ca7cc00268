#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include <functional>
#include <span>

namespace kg {

/// One torch op that a reference is about to run.
struct InterceptedOp {
  const c10::FunctionSchema& schema;
  torch::jit::Stack& stack;
  /// Runs the op, which replaces its arguments with its results. With `intercept_nested`, the ops that a composite is
  /// made of are intercepted too.
  std::function<void(bool intercept_nested)> run_op;
  bool is_pointwise = false;

  /// The name without its namespace and without the underscores of private and in-place variants: "add" for
  /// "aten::add_".
  [[nodiscard]] std::string_view get_name() const;
  [[nodiscard]] std::span<c10::IValue> get_arguments() const;
  [[nodiscard]] std::span<c10::IValue> get_results() const;
  /// Null if the op has no argument of that name.
  [[nodiscard]] c10::IValue* find_argument(std::string_view name) const;
  /// Whether a result may alias an argument that the op does not modify.
  [[nodiscard]] bool is_view() const;
  /// Whether the op reads only the shapes and dtypes of its tensor arguments.
  [[nodiscard]] bool is_metadata_query() const;
  [[nodiscard]] bool is_one_of(std::initializer_list<std::string_view> names) const;
  /// Whether the op is a matrix product, a convolution or attention, which may run on tensor cores.
  [[nodiscard]] bool is_product() const;
};

/// Replaces each defined tensor in `value`, a tensor or a list of tensors, with the result of `transform`.
void map_tensors(c10::IValue& value, const std::function<at::Tensor(const at::Tensor&)>& transform);

/// Identifies the memory of `tensor` and of its views. Null for an empty tensor. A later tensor may reuse the address.
[[nodiscard]] const c10::StorageImpl* get_storage(const at::Tensor& tensor);

[[nodiscard]] bool is_written_argument(const c10::Argument& argument);

using Interceptor = std::function<void(InterceptedOp&)>;

/// Runs `body` with every torch op passing through `interceptor`, whether it is called from C++, Python or autograd.
void run_intercepted(const Interceptor& interceptor, const std::function<void()>& body);

}  // namespace kg
