#pragma once
// Reads the state of the current GPU through NVML, which is installed with the driver.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kg {

/// A field is empty if NVML is not installed or does not report it.
struct GpuStatus {
  std::optional<std::string> driver;
  std::optional<unsigned> sm_mhz, max_sm_mhz, memory_mhz;
  std::optional<int> celsius;
  std::optional<unsigned> power_limit_watts, other_processes;
};

[[nodiscard]] GpuStatus read_gpu_status();

/// The reasons for which the GPU is currently reducing its clocks, such as "power cap".
[[nodiscard]] std::vector<std::string> read_throttle_reasons();

/// Names the bits of NVML's clock event mask that indicate throttling. Idleness and configured clock settings do not.
[[nodiscard]] std::vector<std::string> decode_throttle_reasons(std::uint64_t clock_event_mask);

}  // namespace kg
