#include "harness/profile/roofline.h"

#include "harness/device/device.h"
#include "harness/device/torch_state.h"
#include "profilers/trace/clock.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>

#include <algorithm>
#include <map>
#include <tuple>

namespace kg {
namespace {

constexpr int calls_per_peak = 6;

// Uses CUDA events, whose overhead is negligible for calls this long.
double measure_min_time_us(const std::function<void()>& work) {
  const std::unique_ptr<Clock> clock = make_event_clock(get_current_stream(cuda));
  for (int call = 0; call < calls_per_peak; ++call) {
    clock->start_call();
    work();
    clock->end_call();
  }
  synchronize_device(cuda);
  return std::ranges::min(clock->collect_records().samples, {}, &Sample::union_us).union_us;
}

double measure_gb_per_s(at::Device device) {
  const auto bytes = static_cast<std::int64_t>(std::min(16 * get_cache_bytes(cuda), get_available_bytes(cuda) / 4));
  const at::Tensor source = at::empty({bytes}, at::TensorOptions(device).dtype(at::kByte));
  const at::Tensor target = at::empty({bytes}, source.options());
  return 2 * static_cast<double>(bytes) / measure_min_time_us([&] { target.copy_(source); }) / 1e3;
}

double measure_gflop_per_s(at::Device device, at::ScalarType dtype, bool uses_tf32) {
  const Tf32MatmulGuard tf32_guard(uses_tf32);
  const std::int64_t size = at::elementSize(dtype) == 2 ? 8192 : 4096;
  // The values vary, because a product of zeros draws less power and so runs at higher clocks.
  const at::Tensor factor =
      at::arange(size * size, at::TensorOptions(device).dtype(at::kFloat)).sin_().to(dtype).view({size, size});
  at::Tensor product = at::empty({size, size}, factor.options());
  const double flops = 2 * std::pow(static_cast<double>(size), 3);
  return flops / measure_min_time_us([&] { at::mm_out(product, factor, factor); }) / 1e3;
}

double get_peak_gb_per_s(at::Device device) {
  static std::map<int, double> cached_peaks;
  if (!cached_peaks.contains(device.index())) cached_peaks.emplace(device.index(), measure_gb_per_s(device));
  return cached_peaks.at(device.index());
}

std::optional<double> get_peak_gflop_per_s(at::Device device, DType dtype, Precision precision) {
  if (precision == Precision::fp8 || precision == Precision::fp8_products || precision == Precision::int8)
    return std::nullopt;
  if (precision == Precision::float16 || precision == Precision::float16_products) dtype = float16;
  if (precision == Precision::bfloat16 || precision == Precision::bfloat16_products) dtype = bfloat16;
  const bool uses_tf32 = precision == Precision::tf32 && dtype == float32;
  if (dtype != float64 && dtype != float32 && dtype != float16 && dtype != bfloat16) return std::nullopt;
  static std::map<std::tuple<int, DType, bool>, double> cached_peaks;
  const std::tuple<int, DType, bool> key(device.index(), dtype, uses_tf32);
  if (!cached_peaks.contains(key))
    cached_peaks.emplace(key, measure_gflop_per_s(device, to_scalar_type(dtype), uses_tf32));
  return cached_peaks.at(key);
}

}  // namespace

Json compute_roofline(const Case& workload, const WorkSize& work_size, Precision precision, double call_us) {
  const at::Device device = workload.get_torch_device();
  const double bandwidth = get_peak_gb_per_s(device);
  const double memory_us = work_size.traffic_bytes / bandwidth / 1e3;
  Json roofline{{"gb_per_s", work_size.traffic_bytes / call_us / 1e3},
                {"gflop_per_s", nullptr},
                {"peak_gb_per_s", bandwidth},
                {"peak_gflop_per_s", nullptr},
                {"flops_per_byte", nullptr}};
  double compute_us = 0;
  if (work_size.flops) {
    roofline["gflop_per_s"] = *work_size.flops / call_us / 1e3;
    if (work_size.traffic_bytes > 0) roofline["flops_per_byte"] = *work_size.flops / work_size.traffic_bytes;
    if (const auto peak = get_peak_gflop_per_s(device, workload.dtype, precision)) {
      roofline["peak_gflop_per_s"] = *peak;
      compute_us = *work_size.flops / *peak / 1e3;
    }
  }
  // Without `flops` and a peak rate, a compute-bound kernel would be reported as memory-bound.
  roofline["limit"] =
      !roofline["peak_gflop_per_s"].is_null() ? Json(compute_us > memory_us ? "compute" : "memory") : Json();
  roofline["share_of_roof"] = std::max(compute_us, memory_us) / call_us;
  return roofline;
}

}  // namespace kg
