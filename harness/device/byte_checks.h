#pragma once
// Compares ranges of memory. Includes no torch header, since nvcc compiles it.

#include <cstddef>
#include <cstdint>
#include <vector>

struct CUstream_st;

namespace kg {

/// `size` bytes at `bytes` must equal those at `original` or, if `original` is null, must all equal `fill`.
struct ByteCheck {
  const void* bytes;
  const void* original;
  std::size_t size;
  std::uint8_t fill;
};

/// Returns whether each check passes. Synchronizes `stream`. Defined only in a CUDA build.
[[nodiscard]] std::vector<bool> check_bytes_on_gpu(const std::vector<ByteCheck>& checks, CUstream_st* stream);

}  // namespace kg
