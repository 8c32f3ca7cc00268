#include "harness/device/allocation_tracker.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#if KG_WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#endif

#include <atomic>
#include <cstring>
#include <mutex>
#include <unordered_map>

namespace kg {
namespace {

/// Allocator hooks cannot be removed, so they refer to this state and not to an AllocationTracker.
struct TrackerState {
  std::mutex mutex;
  std::atomic<bool> on_gpu = false;
  std::optional<std::uint8_t> poison;
  std::unordered_map<const void*, AllocationTracker::Block> blocks;
  std::size_t bytes = 0, peak = 0;
  c10::Allocator* previous_allocator = nullptr;

  std::optional<std::uint8_t> add_block(const void* address, AllocationTracker::Block block) {
    const std::lock_guard lock(mutex);
    blocks[address] = block;
    bytes += block.bytes;
    peak = std::max(peak, bytes);
    return poison;
  }

  void remove_block(const void* address) {
    const std::lock_guard lock(mutex);
    if (const auto block = blocks.extract(address)) bytes -= block.mapped().bytes;
  }
};

TrackerState& get_tracker_state() {
  // Never destroyed: tensors may be freed after static destructors have run.
  static auto* state = new TrackerState;
  return *state;
}

class TrackingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    // Padding for a kernel that writes whole blocks past the end of its output, which would otherwise corrupt the heap.
    constexpr std::size_t slack = 16384;
    void* data = c10::alloc_cpu(bytes + slack);
    if (const auto poison = get_tracker_state().add_block(data, {bytes, slack}))
      std::memset(data, *poison, bytes + slack);
    return {data, data, &free_block, c10::Device(c10::kCPU)};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &free_block; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

 private:
  static void free_block(void* data) {
    get_tracker_state().remove_block(data);
    c10::free_cpu(data);
  }
};

#if KG_WITH_CUDA
void handle_gpu_allocation(const c10::CachingDeviceAllocator::TraceEntry& entry) {
  using Entry = c10::CachingDeviceAllocator::TraceEntry;
  if (!get_tracker_state().on_gpu) return;
  void* address = reinterpret_cast<void*>(entry.addr_);  // NOLINT(performance-no-int-to-ptr)
  if (entry.action_ == Entry::FREE_REQUESTED) get_tracker_state().remove_block(address);
  if (entry.action_ != Entry::ALLOC) return;
  // The caching allocator rounds each block up to a multiple of this size.
  constexpr std::size_t granule = 512;
  const std::size_t slack = (granule - entry.size_ % granule) % granule;
  auto* stream = static_cast<cudaStream_t>(entry.stream_);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  // A fill that was captured into a graph would be replayed, and timed, with it.
  if (cudaStreamIsCapturing(stream, &capture) != cudaSuccess || capture != cudaStreamCaptureStatusNone) return;
  if (const auto poison = get_tracker_state().add_block(address, {entry.size_, slack})) {
    (void)cudaMemsetAsync(address, *poison, entry.size_ + slack, stream);
  }
}
#endif

}  // namespace

AllocationTracker::AllocationTracker(Device device, std::optional<std::uint8_t> poison) : device_(device) {
  TrackerState& state = get_tracker_state();
  {
    const std::lock_guard lock(state.mutex);
    state.poison = poison;
    state.blocks.clear();
    state.bytes = state.peak = 0;
  }
  if (device == cpu) {
    static auto* allocator = new TrackingAllocator;
    state.previous_allocator = c10::GetCPUAllocator();
    c10::SetCPUAllocator(allocator);
    return;
  }
#if KG_WITH_CUDA
  static std::once_flag attached;
  std::call_once(attached,
                 [] { c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker(&handle_gpu_allocation); });
  state.on_gpu = true;
#endif
}

AllocationTracker::~AllocationTracker() {
  TrackerState& state = get_tracker_state();
  if (device_ == cpu) c10::SetCPUAllocator(state.previous_allocator);
  state.on_gpu = false;
  const std::lock_guard lock(state.mutex);
  state.poison.reset();
}

std::size_t AllocationTracker::get_peak_bytes() const {
  const std::lock_guard lock(get_tracker_state().mutex);
  return get_tracker_state().peak;
}

std::optional<AllocationTracker::Block> AllocationTracker::find_block(const void* address) const {
  const std::lock_guard lock(get_tracker_state().mutex);
  const auto found = get_tracker_state().blocks.find(address);
  return found == get_tracker_state().blocks.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace kg
