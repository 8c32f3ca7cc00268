#include "harness/device/interceptor.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <atomic>

namespace kg {
namespace {

// Torch does not use this key. It has a higher priority than autograd, so an interceptor's casts are differentiated.
constexpr c10::DispatchKey interception_key = c10::DispatchKey::TESTING_ONLY_GenericMode;

// Not thread-local: autograd propagates the dispatch key to its own threads, but would not propagate this pointer.
std::atomic<const Interceptor*> current_interceptor = nullptr;

void dispatch_to_interceptor(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard exclude_interception(interception_key);
  const Interceptor* interceptor = current_interceptor;
  if (interceptor == nullptr) return op.callBoxed(stack);
  InterceptedOp intercepted{op.schema(), *stack, [&](bool intercept_nested) {
                              if (!intercept_nested) return op.callBoxed(stack);
                              c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
                              local.excluded_ = local.excluded_.remove(interception_key);
                              const c10::impl::ForceDispatchKeyGuard inside(local);
                              op.redispatchBoxed(
                                  keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, interception_key), stack);
                            }};
  intercepted.is_pointwise = op.hasTag(at::Tag::pointwise);
  (*interceptor)(intercepted);
}

void register_fallback() {
  // Never destroyed: the dispatcher may be destroyed first at exit.
  static const torch::Library* library = [] {
    auto* new_library = new torch::Library(torch::Library::IMPL, "_", interception_key, __FILE__, __LINE__);
    new_library->fallback(torch::CppFunction::makeFromBoxedFunction<&dispatch_to_interceptor>());
    return new_library;
  }();
  (void)library;
}

}  // namespace

std::string_view InterceptedOp::get_name() const {
  std::string_view text = schema.name();
  text.remove_prefix(std::min(text.find_first_not_of('_', text.rfind(':') + 1), text.size()));
  return text.substr(0, text.find_last_not_of('_') + 1);
}

std::span<c10::IValue> InterceptedOp::get_arguments() const { return std::span(stack).last(schema.arguments().size()); }
std::span<c10::IValue> InterceptedOp::get_results() const { return std::span(stack).last(schema.returns().size()); }

c10::IValue* InterceptedOp::find_argument(std::string_view name) const {
  const std::optional<int> index = schema.argumentIndexWithName(name);
  return index ? &get_arguments()[*index] : nullptr;
}

bool InterceptedOp::is_view() const {
  return std::ranges::any_of(schema.returns(), [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  });
}

bool InterceptedOp::is_metadata_query() const {
  const std::string_view name = get_name();
  return name.ends_with("_like") || name.starts_with("new_") || name.starts_with("sym_") || name.starts_with("is_") ||
         is_one_of({"size", "stride", "numel", "dim", "result_type", "record_stream", "type_as"});
}

bool InterceptedOp::is_one_of(std::initializer_list<std::string_view> names) const {
  return std::ranges::contains(names, get_name());
}

bool InterceptedOp::is_product() const {
  static constexpr auto products =
      std::to_array<std::string_view>({"mm", "bmm", "addmm", "baddbmm", "addbmm", "matmul", "linalg_matmul", "linear",
                                       "bilinear", "einsum", "tensordot"});
  const std::string_view op = get_name();
  return std::ranges::count(products, op) > 0 || op.starts_with("convolution") || op.starts_with("conv_transpose") ||
         (op.starts_with("conv") && op.size() == 6) || op.starts_with("scaled_dot_product");
}

const c10::StorageImpl* get_storage(const at::Tensor& tensor) {
  return tensor.has_storage() && tensor.numel() > 0 ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

bool is_written_argument(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

void map_tensors(c10::IValue& value, const std::function<at::Tensor(const at::Tensor&)>& transform) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = transform(value.toTensor());
  } else if (value.isTensorList()) {
    std::vector<at::Tensor> tensors = value.toTensorVector();
    for (at::Tensor& tensor : tensors) {
      if (tensor.defined()) tensor = transform(tensor);
    }
    value = tensors;
  }
}

void run_intercepted(const Interceptor& interceptor, const std::function<void()>& body) {
  register_fallback();
  const Interceptor* outer = current_interceptor.exchange(&interceptor);
  const auto restore = c10::make_scope_exit([&] { current_interceptor = outer; });
  const c10::impl::IncludeDispatchKeyGuard intercepting(interception_key);
  body();
}

}  // namespace kg
