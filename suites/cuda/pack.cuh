#pragma once
// Vectorized memory access. A pack is a run of consecutive elements that one thread loads or stores as a unit.

#include "math.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <numeric>
#include <type_traits>

namespace suites::cuda {

inline constexpr int warp_size = 32;

/// About the number of threads that are needed to occupy every multiprocessor.
inline constexpr std::int64_t saturating_thread_count = 1 << 17;

/// The widest load or store instruction.
inline constexpr int pack_bytes = 16;

/// The number of elements in a pack of `pack_bytes`.
template <typename T>
inline constexpr int full_width = pack_bytes / sizeof(T);

/// The alignment lets the compiler use the widest possible loads and stores.
template <typename T, int Width>
struct alignas(std::gcd(sizeof(T) * Width, pack_bytes)) Pack {
  T values[Width];
};

template <int Width, typename T>
__device__ Pack<T, Width> load_pack(const T* data, std::int64_t index) {
  return reinterpret_cast<const Pack<T, Width>*>(data)[index];
}

template <int Width, typename T>
__device__ void store_pack(T* data, std::int64_t index, const Pack<T, Width>& pack) {
  reinterpret_cast<Pack<T, Width>*>(data)[index] = pack;
}

/// The address of `data` modulo `pack_bytes`.
__host__ __device__ inline unsigned get_misalignment(const void* data) {
  return reinterpret_cast<std::uintptr_t>(data) % pack_bytes;
}

/// A pack as 32-bit words. In a `Pack`, each 16-bit element would occupy a whole register from its load to its use.
template <typename T, int Width>
using PackBits = std::conditional_t<Width == 1, Pack<T, 1>, Pack<std::uint32_t, Width * sizeof(T) / 4>>;

template <int Width, typename T>
__device__ PackBits<T, Width> load_bits(const T* data, std::int64_t index) {
  return reinterpret_cast<const PackBits<T, Width>*>(data)[index];
}

/// Reinterprets the first bytes of `bits` as a pack.
template <typename T, int Width, typename Bits>
__device__ Pack<T, Width> cast_to_pack(const Bits& bits) {
  Pack<T, Width> pack;
  memcpy(&pack, &bits, sizeof(pack));
  return pack;
}

/// Makes `dependent` depend on `dependencies` without changing its value. Otherwise the compiler, to save registers,
/// moves the loads of `dependencies` down to their first use, and the thread pays the memory latency twice.
template <typename Dependent, typename... Dependencies>
__device__ void add_false_dependency(Dependent& dependent, const Dependencies&... dependencies) {
  // A value is loaded by at most two instructions, so its first and last 16 bits cover both.
  const auto merge_outer_bits = [](const auto& value) {
    std::uint16_t halves[sizeof(value) / 2];
    memcpy(halves, &value, sizeof(value));
    return halves[0] | halves[sizeof(value) / 2 - 1];
  };
  std::conditional_t<sizeof(Dependent) == 2, std::uint16_t, std::uint32_t> first_word;
  memcpy(&first_word, &dependent, sizeof(first_word));
  // threadIdx.z is 0 in every launch, which the compiler cannot know.
  first_word |= (merge_outer_bits(dependencies) | ...) & threadIdx.z;
  memcpy(&dependent, &first_word, sizeof(first_word));
}

/// Returns the full pack that starts `byte_offset` bytes into two adjacent packs. Loading its elements individually
/// would take four times as many L1 cache cycles.
template <typename T>
__device__ Pack<T, full_width<T>> extract_pack(PackBits<T, 2 * full_width<T>> two_packs, unsigned byte_offset) {
  // Shift by 8 bytes, by 4 and by 2. An index that is not a constant would move `words` to local memory.
  std::uint32_t* const words = two_packs.values;
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (byte_offset & 8U) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (byte_offset & 4U) != 0 ? words[i + 1] : words[i];
#pragma unroll
  for (int i = 0; i < 4 && sizeof(T) < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], byte_offset * 8);
  return cast_to_pack<T, full_width<T>>(two_packs);
}

__device__ inline void prefetch_to_l2(const void* data) { asm volatile("prefetch.global.L2 [%0];" : : "l"(data)); }

/// result[i] = function(packs[i]...), computed in float32 and converted to `Out`.
template <typename Out, int Width, typename Function, typename... In>
__device__ Pack<Out, Width> map_packs(Function function, Pack<In, Width>... packs) {
  Pack<Out, Width> result;
#pragma unroll
  for (int i = 0; i < Width; ++i) {
    result.values[i] = static_cast<Out>(function(math::convert_to_float(packs.values[i])...));
  }
  return result;
}

/// Reduces function(x) over the elements x of `pack`.
template <typename Operation, typename Function, int Width>
__device__ float reduce_pack(Operation operation, Function function, const Pack<float, Width>& pack) {
  float result = function(pack.values[0]);
#pragma unroll
  for (int i = 1; i < Width; ++i) result = operation(result, function(pack.values[i]));
  return result;
}

constexpr std::int64_t divide_rounding_up(std::int64_t dividend, std::int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

}  // namespace suites::cuda
