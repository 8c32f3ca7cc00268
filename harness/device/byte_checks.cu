#include "harness/device/byte_checks.h"
#include "harness/device/device_check.h"

#include <algorithm>

namespace kg {
namespace {

constexpr int block_size = 256;

struct ByteCheckBatch {
  static constexpr int capacity = 64;
  ByteCheck checks[capacity];
};

/// Compares this thread's share of the words from `begin` to `end`.
template <typename Word>
__device__ bool has_difference(const ByteCheck& check, std::size_t begin, std::size_t end) {
  const auto* words = static_cast<const Word*>(check.bytes);
  const auto* originals = static_cast<const Word*>(check.original);
  const auto fill = static_cast<Word>(check.fill * 0x0101010101010101ULL);
  Word difference = 0;
#pragma unroll 4
  for (std::size_t i = begin + blockIdx.x * block_size + threadIdx.x; i < end; i += gridDim.x * block_size) {
    difference |= words[i] ^ (originals != nullptr ? originals[i] : fill);
  }
  return difference != 0;
}

__global__ void __launch_bounds__(block_size)
    find_differences(const __grid_constant__ ByteCheckBatch batch, int* is_different) {
  const ByteCheck& check = batch.checks[blockIdx.y];
  const auto address_bits =
      reinterpret_cast<std::uintptr_t>(check.bytes) | reinterpret_cast<std::uintptr_t>(check.original);
  const std::size_t word_count = address_bits % 8 == 0 ? check.size / 8 : 0;
  const bool differs = has_difference<std::uint64_t>(check, 0, word_count) ||
                       has_difference<std::uint8_t>(check, word_count * 8, check.size);
  if (__syncthreads_or(differs) && threadIdx.x == 0) is_different[blockIdx.y] = 1;
}

}  // namespace

std::vector<bool> check_bytes_on_gpu(const std::vector<ByteCheck>& checks, cudaStream_t stream) {
  static int* const is_different = allocate_mapped_array<int>(ByteCheckBatch::capacity);
  std::vector<bool> results;
  for (std::size_t first = 0; first < checks.size(); first += ByteCheckBatch::capacity) {
    const auto count = static_cast<unsigned>(std::min<std::size_t>(ByteCheckBatch::capacity, checks.size() - first));
    ByteCheckBatch batch{};
    std::copy_n(checks.begin() + first, count, batch.checks);
    std::fill_n(is_different, count, 0);
    const std::size_t max_size = std::ranges::max(batch.checks, {}, &ByteCheck::size).size;
    const auto block_count = static_cast<unsigned>(std::min<std::size_t>(max_size / (block_size * 64) + 1, 1024));
    find_differences<<<dim3(block_count, count), block_size, 0, stream>>>(batch, is_different);
    synchronize_stream(stream);
    for (unsigned i = 0; i < count; ++i) results.push_back(is_different[i] == 0);
  }
  return results;
}

}  // namespace kg
