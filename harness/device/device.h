#pragma once
// Queries and controls the CPU or the current GPU. CUDA failures throw DeviceError.

#include <kernelgate/types.h>

#include <stdexcept>

struct CUstream_st;

namespace kg {

struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Resolves "auto", "cpu", "cuda" or "cuda:N", and makes that GPU current. Throws UsageError if it does not exist.
[[nodiscard]] Device open_device(std::string_view name);

/// Zero if there is no driver, or in a CPU-only build.
[[nodiscard]] int get_gpu_count();

/// Torch's current CUDA stream. Null if `device` is cpu.
[[nodiscard]] CUstream_st* get_current_stream(Device device);

/// Waits for all streams, and throws any pending launch error.
void synchronize_device(Device device);

/// False after a sticky CUDA error.
[[nodiscard]] bool is_device_healthy(Device device);

/// The memory available for new tensors, including free blocks in torch's caching allocator.
[[nodiscard]] std::size_t get_available_bytes(Device device);

/// The size of the last-level cache.
[[nodiscard]] std::size_t get_cache_bytes(Device device);

/// Such as "cuda", "sm_80" and "sm_90", or "cpu" and "avx2".
[[nodiscard]] std::vector<std::string> get_capabilities(Device device);

/// Returns torch's cached GPU memory to the driver, if torch has reserved more than 1/16 of the device's memory.
void release_cached_memory(Device device);

/// Makes torch call cudaMalloc for each GPU tensor, so that compute-sanitizer knows its bounds.
void disable_caching_allocator();

}  // namespace kg
