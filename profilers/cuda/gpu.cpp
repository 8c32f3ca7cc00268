#include "profilers/cuda/gpu.h"

#include "profilers/cuda/cuda_check.h"

#include <cuda_occupancy.h>
#include <cupti_version.h>
#include <nvtx3/nvToolsExt.h>

#include <format>
#include <map>

namespace kg {
namespace {

constexpr int warp_size = 32;

GpuProperties read_properties(int ordinal) {
  cudaDeviceProp device{};
  check_cuda(cudaGetDeviceProperties(&device, ordinal), "cudaGetDeviceProperties");
  std::array<char, 32> bus{};
  check_cuda(cudaDeviceGetPCIBusId(bus.data(), bus.size(), ordinal), "cudaDeviceGetPCIBusId");
  return {.ordinal = ordinal,
          .name = device.name,
          .pci_bus_id = bus.data(),
          .major = device.major,
          .minor = device.minor,
          .multiprocessors = device.multiProcessorCount,
          .threads_per_block = device.maxThreadsPerBlock,
          .threads_per_sm = device.maxThreadsPerMultiProcessor,
          .registers_per_block = device.regsPerBlock,
          .registers_per_sm = device.regsPerMultiprocessor,
          .memory_bytes = device.totalGlobalMem,
          .shared_per_block = device.sharedMemPerBlock,
          .shared_per_block_opt_in = device.sharedMemPerBlockOptin,
          .shared_per_sm = device.sharedMemPerMultiprocessor,
          .shared_reserved_per_block = device.reservedSharedMemPerBlock};
}

std::string format_cuda_version(int version) { return std::format("{}.{}", version / 1000, version % 1000 / 10); }

const char* get_limit_name(unsigned factors) {
  if ((factors & OCC_LIMIT_WARPS) != 0) return "warps";
  if ((factors & OCC_LIMIT_REGISTERS) != 0) return "registers";
  return (factors & OCC_LIMIT_SHARED_MEMORY) != 0 ? "shared memory" : "blocks";
}

}  // namespace

const GpuProperties& get_gpu_properties() {
  static std::map<int, GpuProperties> known;
  int ordinal = 0;
  check_cuda(cudaGetDevice(&ordinal), "cudaGetDevice");
  if (!known.contains(ordinal)) known.emplace(ordinal, read_properties(ordinal));
  return known.at(ordinal);
}

CudaVersions get_cuda_versions() {
  int driver = 0;
  int runtime = 0;
  check_cuda(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  check_cuda(cudaRuntimeGetVersion(&runtime), "cudaRuntimeGetVersion");
  CudaVersions versions{.driver = format_cuda_version(driver), .runtime = format_cuda_version(runtime)};
  // The status is ignored: the call fails if another tool holds CUPTI, and event timing must still work then.
  (void)cuptiGetVersion(&versions.cupti);
  return versions;
}

Occupancy compute_theoretical_occupancy(const Activity& launch, const GpuProperties& gpu) {
  cudaOccDeviceProp device;
  device.computeMajor = gpu.major;
  device.computeMinor = gpu.minor;
  device.maxThreadsPerBlock = gpu.threads_per_block;
  device.maxThreadsPerMultiprocessor = gpu.threads_per_sm;
  device.regsPerBlock = gpu.registers_per_block;
  device.regsPerMultiprocessor = gpu.registers_per_sm;
  device.warpSize = warp_size;
  device.sharedMemPerBlock = gpu.shared_per_block;
  device.sharedMemPerMultiprocessor = gpu.shared_per_sm;
  device.numSms = gpu.multiprocessors;
  device.sharedMemPerBlockOptin = gpu.shared_per_block_opt_in;
  device.reservedSharedMemPerBlock = gpu.shared_reserved_per_block;

  cudaOccFuncAttributes function;
  function.maxThreadsPerBlock = gpu.threads_per_block;
  function.numRegs = launch.registers;
  function.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  function.maxDynamicSharedSizeBytes = launch.shared_bytes;
  function.numBlockBarriers = 1;

  const int threads = launch.block[0] * launch.block[1] * launch.block[2];
  const cudaOccDeviceState state;
  cudaOccResult result{};
  if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &function, &state, threads, launch.shared_bytes) !=
      CUDA_OCC_SUCCESS) {
    throw HarnessError(std::format("the toolkit's occupancy calculator does not know sm_{}{}", gpu.major, gpu.minor));
  }
  const int warps = result.activeBlocksPerMultiprocessor * ((threads + warp_size - 1) / warp_size);
  return {.share = static_cast<double>(warps) * warp_size / gpu.threads_per_sm,
          .limit = get_limit_name(result.limitingFactors)};
}

void clear_device_memory(CUstream_st* stream, void* memory, std::size_t bytes) {
  check_cuda(cudaMemsetAsync(memory, 0, bytes, stream), "cudaMemsetAsync");
}

NvtxRange::NvtxRange(const std::string& name) { nvtxRangePushA(name.c_str()); }
NvtxRange::~NvtxRange() { nvtxRangePop(); }

}  // namespace kg
