#include "harness/device/bit_checks.h"

#include "harness/device/device.h"
#include "registry/frame.h"

#include <ATen/ops/view_as_real.h>

#include <algorithm>
#include <cstring>

namespace kg {
namespace {

bool check_host_bytes(const ByteCheck& check) {
  const auto* bytes = static_cast<const std::uint8_t*>(check.bytes);
  if (check.size == 0) return true;
  if (check.original != nullptr) return std::memcmp(bytes, check.original, check.size) == 0;
  return bytes[0] == check.fill && std::memcmp(bytes, bytes + 1, check.size - 1) == 0;
}

std::vector<bool> check_bytes([[maybe_unused]] Device device, const std::vector<ByteCheck>& checks) {
#if KG_WITH_CUDA
  if (device == cuda) return check_bytes_on_gpu(checks, get_current_stream(cuda));
#endif
  std::vector<bool> results(checks.size());
  std::transform(checks.begin(), checks.end(), results.begin(), check_host_bytes);
  return results;
}

}  // namespace

at::Tensor resolve_to_real(const at::Tensor& tensor) {
  const at::Tensor resolved = tensor.resolve_conj().resolve_neg();
  return resolved.is_complex() ? at::view_as_real(resolved) : resolved;
}

at::Tensor view_as_bits(const at::Tensor& tensor) {
  const at::Tensor real = resolve_to_real(tensor);
  const std::size_t width = real.itemsize();
  if (width > 2) return real.view(width == 8 ? at::kLong : at::kInt);
  return real.view(width == 2 ? at::kShort : at::kChar);
}

void BitChecks::add_equality_check(const at::Tensor& tensor, const at::Tensor& original) {
  const bool is_comparable =
      tensor.sizes() == original.sizes() && tensor.dtype() == original.dtype() && tensor.device() == original.device();
  if (!is_comparable) {
    checks_.push_back({{}, cpu, false});
    return;
  }
  const bool has_same_dense_layout = tensor.strides() == original.strides() && tensor.is_non_overlapping_and_dense();
  const at::Tensor left = kept_alive_.emplace_back(has_same_dense_layout ? tensor : view_as_bits(tensor).contiguous());
  const at::Tensor right =
      kept_alive_.emplace_back(has_same_dense_layout ? original : view_as_bits(original).contiguous());
  checks_.push_back(
      {{left.const_data_ptr(), right.const_data_ptr(), left.nbytes(), 0}, left.is_cuda() ? cuda : cpu, true});
}

void BitChecks::add_fill_check(const at::Tensor& tensor, std::size_t offset, std::size_t size, std::uint8_t byte) {
  const char* first = static_cast<const char*>(kept_alive_.emplace_back(tensor).storage().data());
  checks_.push_back({{first + offset, nullptr, size, byte}, tensor.is_cuda() ? cuda : cpu, true});
}

std::vector<bool> BitChecks::run_checks() const {
  std::vector<bool> is_passing(checks_.size());
  for (const Device device : {cpu, cuda}) {
    std::vector<ByteCheck> device_checks;
    for (const Check& check : checks_) {
      if (check.device == device) device_checks.push_back(check.bytes);
    }
    if (device_checks.empty()) continue;
    const std::vector<bool> results = check_bytes(device, device_checks);
    for (std::size_t i = 0, next = 0; i < checks_.size(); ++i) {
      if (checks_[i].device == device) is_passing[i] = results[next++] && checks_[i].is_comparable;
    }
  }
  return is_passing;
}

bool have_same_bits(const std::vector<at::Tensor>& left, const std::vector<at::Tensor>& right) {
  if (left.size() != right.size()) return false;
  BitChecks checks;
  for (std::size_t i = 0; i < left.size(); ++i) checks.add_equality_check(left[i], right[i]);
  return std::ranges::count(checks.run_checks(), false) == 0;
}

std::string format_dtype(at::ScalarType dtype) {
  const std::optional<DType> known = from_scalar_type(dtype);
  return std::string(known ? get_name(*known) : c10::toString(dtype));
}

std::string format_tensor_type(at::ScalarType dtype, at::IntArrayRef shape) {
  return format_dtype(dtype) + c10::str(shape);
}

}  // namespace kg
