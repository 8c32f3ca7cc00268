#include "profilers/cuda/gpu_status.h"

#include "profilers/cuda/gpu.h"
#include "profilers/trace/stopwatch.h"

#include <dlfcn.h>

namespace kg {
namespace {

// These mirror nvml.h, which some toolkits lack. The library is loaded at run time, since it comes with the driver.
constexpr int nvml_success = 0;
constexpr int nvml_insufficient_size = 7;
constexpr int nvml_function_not_found = 13;
constexpr int nvml_sm_clock = 1;
constexpr int nvml_memory_clock = 2;

/// nvmlTemperature_v1_t
struct NvmlTemperature {
  unsigned version = sizeof(NvmlTemperature) | (1U << 24U);
  int sensor = 0;  ///< NVML_TEMPERATURE_GPU
  int celsius = 0;
};

template <typename... Arguments>
int call_nvml(void* library, const char* name, Arguments... arguments) {
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) return nvml_function_not_found;
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

/// Null if NVML is not installed or fails to initialize.
void* load_nvml() {
  static void* const library = [] {
    void* loaded = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    return call_nvml(loaded, "nvmlInit_v2") == nvml_success ? loaded : nullptr;
  }();
  return library;
}

template <typename... Arguments>
int query_device(const char* name, Arguments... arguments) {
  // By PCI bus ID, since CUDA_VISIBLE_DEVICES renumbers GPUs for CUDA but not for NVML.
  void* device = nullptr;
  const int status =
      call_nvml(load_nvml(), "nvmlDeviceGetHandleByPciBusId_v2", get_gpu_properties().pci_bus_id.c_str(), &device);
  return status == nvml_success ? call_nvml(load_nvml(), name, device, arguments...) : status;
}

template <typename... Selectors>
std::optional<unsigned> query_unsigned(const char* name, Selectors... selectors) {
  unsigned value = 0;
  return query_device(name, selectors..., &value) == nvml_success ? std::optional(value) : std::nullopt;
}

std::optional<int> read_temperature() {
  NvmlTemperature temperature;
  if (query_device("nvmlDeviceGetTemperatureV", &temperature) != nvml_success) return std::nullopt;
  return temperature.celsius;
}

std::optional<unsigned> count_other_processes() {
  // Given an empty array, NVML returns only the count. The process IDs would be meaningless inside a container.
  unsigned count = 0;
  const int status = query_device("nvmlDeviceGetComputeRunningProcesses_v3", &count, static_cast<void*>(nullptr));
  if (status != nvml_success && status != nvml_insufficient_size) return std::nullopt;
  return count > 0 ? count - 1 : 0;
}

}  // namespace

GpuStatus read_gpu_status() {
  GpuStatus status{.sm_mhz = query_unsigned("nvmlDeviceGetClockInfo", nvml_sm_clock),
                   .max_sm_mhz = query_unsigned("nvmlDeviceGetMaxClockInfo", nvml_sm_clock),
                   .memory_mhz = query_unsigned("nvmlDeviceGetClockInfo", nvml_memory_clock),
                   .celsius = read_temperature(),
                   .other_processes = count_other_processes()};
  if (const auto milliwatts = query_unsigned("nvmlDeviceGetEnforcedPowerLimit")) {
    status.power_limit_watts = *milliwatts / 1000;
  }
  std::array<char, 96> version{};
  if (call_nvml(load_nvml(), "nvmlSystemGetDriverVersion", version.data(), unsigned{version.size()}) == nvml_success) {
    status.driver = version.data();
  }
  return status;
}

std::vector<std::string> read_throttle_reasons() {
  const LoggedStep step("nvml");
  unsigned long long mask = 0;
  if (query_device("nvmlDeviceGetCurrentClocksEventReasons", &mask) != nvml_success) return {};
  return decode_throttle_reasons(mask);
}

std::vector<std::string> decode_throttle_reasons(std::uint64_t clock_event_mask) {
  constexpr std::array<std::pair<std::uint64_t, const char*>, 6> known_reasons{{
      {0x004, "power cap"},          // SwPowerCap
      {0x008, "hardware slowdown"},  // HwSlowdown
      {0x060, "temperature"},        // SwThermalSlowdown and HwThermalSlowdown
      {0x080, "power brake"},        // HwPowerBrakeSlowdown
      {0x200, "board limit"},        // BoardLimit
      {0x400, "reliability"},        // Reliability
  }};
  std::vector<std::string> reasons;
  for (const auto& [bits, name] : known_reasons) {
    if ((clock_event_mask & bits) != 0) reasons.emplace_back(name);
  }
  return reasons;
}

}  // namespace kg
