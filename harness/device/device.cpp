#include "harness/device/device.h"

#include "support/error.h"

#include <ATen/Context.h>
#if KG_WITH_CUDA
#include "harness/device/device_check.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#endif

#include <unistd.h>

#include <charconv>
#include <format>
#include <fstream>
#include <iterator>

namespace kg {
namespace {

/// The text after the colon on the first line of `path` that starts with `key`.
std::istringstream read_proc_field(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return std::istringstream(line.substr(line.find(':') + 1));
  }
  return {};
}

std::size_t get_available_host_bytes() {
  std::size_t kibibytes = 0;
  read_proc_field("/proc/meminfo", "MemAvailable") >> kibibytes;
  // A container's cgroup limit may be far below the machine's memory. "max" fails to parse, which leaves `limit` at 0.
  std::size_t limit = 0;
  std::ifstream("/sys/fs/cgroup/memory.max") >> limit;
  return limit == 0 ? kibibytes * 1024 : std::min(kibibytes * 1024, limit);
}

#if KG_WITH_CUDA
int get_device_attribute(cudaDeviceAttr attribute) {
  int value = 0;
  check_device(cudaDeviceGetAttribute(&value, attribute, c10::cuda::current_device()));
  return value;
}

#endif

}  // namespace

int get_gpu_count() {
#if KG_WITH_CUDA
  if (int count = 0; cudaGetDeviceCount(&count) == cudaSuccess) return count;
#endif
  return 0;
}

CUstream_st* get_current_stream([[maybe_unused]] Device device) {
#if KG_WITH_CUDA
  if (device == cuda) return c10::cuda::getCurrentCUDAStream().stream();
#endif
  return nullptr;
}

void disable_caching_allocator() {
#if KG_WITH_CUDA
  c10::cuda::CUDACachingAllocator::enable(false);
#endif
}

Device open_device(std::string_view name) {
  if (name == "cpu" || (name == "auto" && get_gpu_count() == 0)) return cpu;
  int index = -1;
  if (name != "auto" && name != "cuda") {
    const std::string_view number = name.starts_with("cuda:") ? name.substr(5) : "";
    const auto parsed = std::from_chars(number.begin(), number.end(), index);
    if (parsed.ec != std::errc() || parsed.ptr != number.end() || index < 0) {
      throw UsageError(std::format("unknown device '{}'; expected auto, cpu, cuda or cuda:N", name));
    }
  }
  if (std::max(index, 0) >= get_gpu_count()) {
    throw UsageError(
        std::format("there is no device '{}': {}", name,
                    KG_WITH_CUDA ? std::format("CUDA finds {} GPUs", get_gpu_count()) : "this build is CPU-only"));
  }
#if KG_WITH_CUDA
  at::globalContext().lazyInitDevice(at::kCUDA);
  check_device(cudaSetDevice(index < 0 ? c10::cuda::current_device() : index));
#endif
  return cuda;
}

void synchronize_device([[maybe_unused]] Device device) {
#if KG_WITH_CUDA
  if (device != cuda) return;
  const cudaError_t launch = cudaGetLastError();
  const cudaError_t execution = cudaDeviceSynchronize();
  (void)cudaGetLastError();
  check_device(execution);
  check_device(launch);
#endif
}

bool is_device_healthy([[maybe_unused]] Device device) {
#if KG_WITH_CUDA
  if (device == cuda) {
    (void)cudaGetLastError();
    return cudaDeviceSynchronize() == cudaSuccess;
  }
#endif
  return true;
}

std::size_t get_available_bytes([[maybe_unused]] Device device) {
#if KG_WITH_CUDA
  if (device == cuda) {
    std::size_t free = 0;
    std::size_t total = 0;
    check_device(cudaMemGetInfo(&free, &total));
    const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device());
    return free + stats.reserved_bytes[0].current - stats.allocated_bytes[0].current;
  }
#endif
  return get_available_host_bytes();
}

void release_cached_memory([[maybe_unused]] Device device) {
#if KG_WITH_CUDA
  if (device != cuda) return;
  std::size_t free = 0;
  std::size_t total = 0;
  check_device(cudaMemGetInfo(&free, &total));
  const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device());
  // Freeing and reallocating the memory takes longer than running a small case.
  const std::size_t max_retained_bytes = total / 16;
  if (static_cast<std::size_t>(stats.reserved_bytes[0].current) > max_retained_bytes) {
    c10::cuda::CUDACachingAllocator::emptyCache();
  }
#endif
}

std::size_t get_cache_bytes([[maybe_unused]] Device device) {
#if KG_WITH_CUDA
  if (device == cuda) return get_device_attribute(cudaDevAttrL2CacheSize);
#endif
  constexpr long default_cache_bytes = 32L << 20U;
  const long reported = std::max(sysconf(_SC_LEVEL3_CACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE));
  return reported > 0 ? reported : default_cache_bytes;
}

std::vector<std::string> get_capabilities(Device device) {
  std::vector<std::string> names{std::string(get_name(device))};
#if KG_WITH_CUDA
  if (device == cuda) {
    const int version = get_device_attribute(cudaDevAttrComputeCapabilityMajor) * 10 +
                        get_device_attribute(cudaDevAttrComputeCapabilityMinor);
    for (const int known : {70, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121}) {
      if (known < version) names.push_back(std::format("sm_{}", known));
    }
    names.push_back(std::format("sm_{}", version));
    names.push_back(std::format("sm_{}a", version));
    return names;
  }
#endif
  for (const char* key : {"flags", "Features"}) {
    std::istringstream flags = read_proc_field("/proc/cpuinfo", key);
    names.insert(names.end(), std::istream_iterator<std::string>(flags), {});
  }
  return names;
}

}  // namespace kg
