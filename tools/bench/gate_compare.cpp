// Times the gate's comparison of one kernel's output, beside a copy of the same tensor. Prints one JSON object.
// Usage: gate_compare DEVICE

#include "harness/device/allocation_tracker.h"
#include "harness/device/device.h"
#include "harness/gate/expected_output.h"
#include "harness/inputs/input_generator.h"
#include "support/json.h"

#include <algorithm>
#include <chrono>
#include <iostream>

namespace {

/// The median wall time of `step`, including a device synchronization.
double measure_median_ms(kg::Device device, const std::function<void()>& step) {
  constexpr std::size_t repeats = 21;
  std::vector<double> times;
  for (std::size_t i = 0; i < repeats; ++i) {
    const auto start = std::chrono::steady_clock::now();
    step();
    kg::synchronize_device(device);
    times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[repeats / 2];
}

kg::Json measure_comparison(kg::Device device, const std::vector<std::int64_t>& shape) {
  const at::Device torch_device = device == kg::cuda ? at::kCUDA : at::kCPU;
  const at::Tensor input =
      kg::generate_random_tensor({kg::TensorLayout::make_dense(shape, at::kFloat)}, torch_device, 1);
  const kg::ExpectedOutput expected(input.tanh(), input.to(at::kDouble).tanh());
  const at::Tensor candidate = input.mul(2).sigmoid().mul(2).sub(1);
  kg::Json result{{"shape", shape}, {"tensor_bytes", candidate.nbytes()}};
  {
    const kg::AllocationTracker tracker(device);
    result["error_ratio"] = expected.compare_candidate(candidate).errors.max_ratio;
    result["extra_bytes"] = tracker.get_peak_bytes();
  }
  result["compare_ms"] = measure_median_ms(device, [&] { (void)expected.compare_candidate(candidate); });
  result["copy_ms"] = measure_median_ms(device, [&] { input.copy_(candidate); });
  return result;
}

}  // namespace

int main(int argc, char** argv) try {
  const kg::Device device = kg::open_device(argc > 1 ? argv[1] : "auto");
  constexpr std::int64_t elements = 1 << 26;
  kg::Json results = kg::Json::array();
  for (const std::int64_t columns : {elements, std::int64_t{4096}, std::int64_t{128}}) {
    results.push_back(measure_comparison(device, {elements / columns, columns}));
  }
  std::cout << results << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
