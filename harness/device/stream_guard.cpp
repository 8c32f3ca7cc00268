#include "harness/device/stream_guard.h"

#include "harness/device/device.h"

#if KG_WITH_CUDA
#include "harness/device/device_check.h"

#include <c10/cuda/CUDAStream.h>
#endif

#include <map>

namespace kg {

StreamGuard::StreamGuard(Device device, [[maybe_unused]] StreamKind kind) : device_(device) {
#if KG_WITH_CUDA
  if (device != cuda) return;
  synchronize_device(cuda);
  // Never destroyed, and reused: torch caches memory and library workspaces for each stream.
  static std::map<std::pair<c10::DeviceIndex, StreamKind>, cudaStream_t> streams;
  const c10::DeviceIndex device_index = c10::cuda::current_device();
  cudaStream_t& stream = streams[{device_index, kind}];
  if (stream == nullptr) {
    check_device(
        cudaStreamCreateWithFlags(&stream, kind == StreamKind::blocking ? cudaStreamDefault : cudaStreamNonBlocking));
  }
  guard_.reset_stream(c10::cuda::getStreamFromExternal(stream, device_index).unwrap());
#endif
}

StreamGuard::~StreamGuard() { std::ignore = is_device_healthy(device_); }

void StreamGuard::synchronize_stream() const {
#if KG_WITH_CUDA
  if (device_ == cuda) check_device(cudaStreamSynchronize(get_current_stream(cuda)));
#endif
}

}  // namespace kg
