#pragma once

#include <kernelgate/types.h>

namespace kg {

/// Tracks the tensor allocations on one device during its lifetime. Only one instance may exist at a time.
class AllocationTracker {
 public:
  /// If `poison` is set, each new allocation and its padding are filled with that byte, so that `empty_like` cannot
  /// return freed memory that still contains the expected output.
  explicit AllocationTracker(Device device, std::optional<std::uint8_t> poison = std::nullopt);
  ~AllocationTracker();
  AllocationTracker(const AllocationTracker&) = delete;
  AllocationTracker& operator=(const AllocationTracker&) = delete;

  /// The peak total size of the allocations made since construction.
  [[nodiscard]] std::size_t get_peak_bytes() const;

  struct Block {
    std::size_t bytes = 0, slack = 0;
  };
  /// The live allocation that starts at `address`, if it was made since construction.
  [[nodiscard]] std::optional<Block> find_block(const void* address) const;

 private:
  Device device_;
};

}  // namespace kg
