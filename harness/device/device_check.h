#pragma once
// CUDA runtime calls that may report an error left by a candidate kernel. They throw DeviceError, whereas `check_cuda`
// throws HarnessError.

#include "harness/device/device.h"

#include <cuda_runtime_api.h>

#include <string>

namespace kg {

inline void check_device(cudaError_t status) {
  if (status != cudaSuccess) throw DeviceError(std::string("CUDA error: ") + cudaGetErrorString(status));
}

/// Throws if the last launch failed, or else if any work in `stream` fails.
inline void synchronize_stream(cudaStream_t stream) {
  check_device(cudaGetLastError());
  check_device(cudaStreamSynchronize(stream));
}

/// Pinned host memory that a kernel can write to, which saves a copy and a second synchronization. Never freed.
template <typename Element>
[[nodiscard]] Element* allocate_mapped_array(std::size_t count) {
  void* memory = nullptr;
  check_device(cudaHostAlloc(&memory, count * sizeof(Element), cudaHostAllocPortable | cudaHostAllocMapped));
  return static_cast<Element*>(memory);
}

}  // namespace kg
