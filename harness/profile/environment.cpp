#include "harness/profile/environment.h"

#include "harness/device/device.h"
#include "profilers/cuda/gpu.h"
#include "profilers/cuda/gpu_status.h"
#include "support/error.h"

#include <ATen/Parallel.h>
#include <sys/utsname.h>
#include <torch/version.h>

#include <format>
#include <fstream>

namespace kg {
namespace {

std::string read_processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (const auto colon = line.find(": "); line.starts_with("model name") && colon != std::string::npos) {
      return line.substr(colon + 2);
    }
  }
  utsname system{};
  uname(&system);
  return std::format("{} CPU", system.machine);
}

template <typename T>
Json to_json_or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json describe_gpu() {
  const GpuProperties& gpu = get_gpu_properties();
  const CudaVersions versions = get_cuda_versions();
  const GpuStatus status = read_gpu_status();
  return {{"device", gpu.name},
          {"compute_capability", std::format("{}.{}", gpu.major, gpu.minor)},
          {"multiprocessors", gpu.multiprocessors},
          {"memory_bytes", gpu.memory_bytes},
          {"driver", to_json_or_null(status.driver)},
          {"cuda_driver", versions.driver},
          {"cuda_runtime", versions.runtime},
          {"cupti", versions.cupti},
          {"sm_clock_mhz", to_json_or_null(status.sm_mhz)},
          {"max_sm_clock_mhz", to_json_or_null(status.max_sm_mhz)},
          {"memory_clock_mhz", to_json_or_null(status.memory_mhz)},
          {"temperature_celsius", to_json_or_null(status.celsius)},
          {"power_limit_watts", to_json_or_null(status.power_limit_watts)},
          {"throttling", read_throttle_reasons()},
          {"other_processes", to_json_or_null(status.other_processes)}};
}

}  // namespace

std::string get_device_name(Device device) {
  return device == cuda ? get_gpu_properties().name : read_processor_name();
}

Json describe_environment(Device device) {
  utsname system{};
  uname(&system);
  const std::string processor = read_processor_name();
  Json environment{{"device", processor},
                   {"device_type", get_name(device)},
                   {"cache_bytes", get_cache_bytes(device)},
                   {"processor", processor},
                   {"threads", at::get_num_threads()},
                   {"system", std::format("{} {} {}", system.sysname, system.release, system.machine)},
                   {"torch", TORCH_VERSION},
                   {"kernelgate", KG_VERSION}};
  if (device == cuda) environment.update(describe_gpu());
  return environment;
}

}  // namespace kg
