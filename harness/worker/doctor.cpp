#include "harness/worker/doctor.h"

#include "harness/device/device.h"
#include "harness/execution/local_executor.h"
#include "harness/profile/environment.h"
#include "harness/worker/measurement_stage.h"
#include "profilers/cuda/counters.h"
#include "profilers/cuda/gpu.h"
#include "profilers/cuda/gpu_status.h"
#include "profilers/trace/metric_names.h"
#include "profilers/trace/stopwatch.h"
#include "support/error.h"
#include "support/suggest.h"
#include "support/text.h"

#include <cmath>
#include <format>

namespace kg {
namespace {

struct CheckResult {
  const char* status;
  std::string detail;
};

struct NullObserver final : Observer {
  void enter_stage(Stage /*stage*/, const std::vector<std::string>& /*kernels*/,
                   const std::string& /*trial*/) override {}
  void report_row(Row /*row*/) override {}
};

// Times `copy_count` copies of a kernel that spins for `microseconds`, with the first as the baseline. Returns the
// measurement of the last.
Measurement time_spin_kernel(Device device, int microseconds, std::size_t copy_count, const char* method) {
  const auto run_spin = [device, microseconds](Call& call) {
    if (device == cuda) return launch_spin_kernel(call.stream(), std::chrono::microseconds(microseconds));
    for (const Stopwatch stopwatch; stopwatch.get_elapsed_us() < microseconds;) {
    }
  };
  const RegisteredOp op{.op = {.name = "spin"}, .kernels = {{.name = "spin", .run = run_spin}}};
  const Case workload{.op = &op.op, .device = device, .get_stream = get_current_stream};
  const TorchStateGuard torch_state(device);
  NullObserver observer;
  const std::unique_ptr<KernelExecutor> executor = make_local_executor(op, device, torch_state, observer);
  const KernelInstance instance = get_instance(op.kernels.front());
  MeasurementRequest request{.workload = &workload, .baseline_index = 0, .setup = {.is_cache_cold = false}};
  for (std::size_t i = 0; i < copy_count; ++i) {
    const KernelId kernel_id = executor->build_kernel(instance, workload).value();
    request.kernels.push_back({executor->find_declaration(instance).value(), kernel_id});
    request.setup.kernels.push_back({kernel_id});
  }
  const Job job{.op = op.op.name, .timing = {.method = method, .cache = "warm"}};
  return measure_kernels(*executor, request, job, nullptr, observer).back().measurement;
}

CheckResult check_versions(Device device) {
  const Json environment = describe_environment(device);
  std::vector<std::string> parts{environment["device"]};
  for (const char* key : {"kernelgate", "torch", "driver", "cuda_runtime", "cupti"}) {
    const Json version = environment.value(key, Json());
    if (!version.is_null())
      parts.push_back(std::format("{} {}", key, version.is_string() ? version.get<std::string>() : dump_json(version)));
  }
  return {"ok", join_strings(parts)};
}

CheckResult check_timer(Device device, const char* method, double tolerance_us) {
  std::vector<std::string> readings;
  bool is_accurate = true;
  for (const int microseconds : {2, 10, 100}) {
    const std::optional<Timing> timing = time_spin_kernel(device, microseconds, 1, method).timing;
    if (!timing) return {"failed", "the spin kernel produced no activity record"};
    is_accurate &= std::abs(timing->time_us.value - microseconds) <= tolerance_us;
    readings.push_back(std::format("{:.2f}", timing->time_us.value));
  }
  return {is_accurate ? "ok" : "warning",
          std::format("spins of 2, 10 and 100 us read {}{}", join_strings(readings),
                      is_accurate ? "" : std::format("; expected within {:g} us", tolerance_us))};
}

CheckResult check_pairing(Device device) {
  const std::optional<Interval> speedup = time_spin_kernel(device, 20, 2, "auto").speedup;
  if (!speedup) return {"failed", "the spin kernel has no speedup with itself as the baseline"};
  // Tests the estimate, because a 95% interval excludes 1 in one run of twenty.
  const bool is_unbiased = std::abs(speedup->value - 1) <= 0.01;
  return {is_unbiased ? "ok" : "warning",
          std::format("a kernel against itself: {:.4f} [{:.4f}, {:.4f}]", speedup->value, speedup->low, speedup->high)};
}

CheckResult check_other_processes() {
  const std::optional<unsigned> others = read_gpu_status().other_processes;
  if (!others) return {"warning", "NVML does not report the processes on this GPU"};
  if (*others == 0) return {"ok", "no other process uses this GPU"};
  return {"warning", std::format("other processes on this GPU: {}; their work disturbs timing", *others)};
}

CheckResult check_clocks() {
  const std::vector<std::string> reasons = read_throttle_reasons();
  return reasons.empty() ? CheckResult{"ok", "no throttling is reported"}
                         : CheckResult{"warning", "throttled: " + join_strings(reasons)};
}

// Only deep profiles need counters, so missing counters are a warning.
CheckResult check_counters() {
  try {
    const Counters counters = read_counters(
        {metric::duration_ns, metric::mean_sm_cycles},
        {.prepare = [] {}, .call = [] { launch_spin_kernel(nullptr, std::chrono::microseconds(10)); }, .kernels = 1});
    if (counters.missing.empty()) return {"ok", "hardware counters can be read"};
    return {"warning", "cannot read " + join_strings(counters.missing)};
  } catch (const HarnessError& error) {
    return {"warning", std::format("deep profiles will have no counters: {}", error.what())};
  }
}

}  // namespace

Json run_doctor_checks(Device device) {
  Json checks = Json::array();
  const auto add_check = [&](const char* name, const std::function<CheckResult()>& run_check) {
    CheckResult result{};
    try {
      result = run_check();
    } catch (...) {
      result = {"failed", get_first_line(make_call_error(std::current_exception()).message)};
    }
    checks.push_back({{"name", name}, {"status", result.status}, {"detail", result.detail}});
  };
  add_check("versions", [&] { return check_versions(device); });
  add_check("timer", [&] { return check_timer(device, "auto", 1); });
  add_check("pairing", [&] { return check_pairing(device); });
  if (device == cuda) {
    // The time between two events includes the launch latency.
    add_check("events", [&] { return check_timer(device, "event", 6); });
    add_check("other users", check_other_processes);
    add_check("clocks", check_clocks);
    add_check("counters", check_counters);
  }
  return checks;
}

}  // namespace kg
