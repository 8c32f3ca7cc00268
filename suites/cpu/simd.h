#pragma once
// The instruction sets that the CPU kernels are compiled for. A kernel computes on one vector of floats at a time, in
// plain loops that the compiler vectorizes. Each instruction set provides:
//
//   load_floats(source, count, floats)        converts `count` elements to the first lanes of an aligned vector
//   store_floats(floats, count, destination)  the reverse
//   run_task(task)                            calls `task(isa)`, compiled for the instruction set

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <kernelgate/call.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace suites::cpu {

// at::Half and at::BFloat16 get their dtypes from <kernelgate/kernelgate.h>, whose ATen headers would add several
// seconds to every file.
struct Float16 : c10::Half {
  using Half::Half;
};

struct BFloat16 : c10::BFloat16 {
  using c10::BFloat16::BFloat16;
};

template <int Lanes>
struct FloatVector {
  // NOLINTBEGIN(modernize-use-equals-default): a default copy moves 16 bytes at a time, which stalls the next load.
  FloatVector() = default;
  FloatVector(const FloatVector& other) : values(other.values) {}
  FloatVector& operator=(const FloatVector& other) {
    values = other.values;
    return *this;
  }
  // NOLINTEND(modernize-use-equals-default)

  float* data() { return reinterpret_cast<float*>(&values); }
  [[nodiscard]] const float* data() const { return reinterpret_cast<const float*>(&values); }

  // With an array in place of a vector type, the compiler would keep accumulators in memory.
  using Register [[gnu::vector_size(Lanes * sizeof(float))]] = float;
  alignas(Lanes * sizeof(float)) Register values;
  static_assert(sizeof(values) == Lanes * sizeof(float));
};

/// Returns bits whose upper half is `value` rounded to the nearest bfloat16, ties to even. Torch's conversion does not
/// vectorize. NaN needs no special case: the lower half of a NaN that was computed from bfloat16 values is zero.
inline std::uint32_t round_to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rounding_bias = 0x7FFFU + ((bits >> 16U) & 1U);
  return bits + rounding_bias;
}

/// Needs no particular instruction set.
struct Portable {
  static constexpr int lanes = 4;

  template <typename T>
  static void load_floats(const T* source, int count, float* floats) {
    if (count < lanes) return load_partial_vector(source, count, floats);
#pragma omp simd
    for (int i = 0; i < lanes; ++i) floats[i] = load_element(source[i]);
  }

  template <typename T>
  static void store_floats(const float* floats, int count, T* destination) {
    if (count < lanes) return store_partial_vector(floats, count, destination);
#pragma omp simd
    for (int i = 0; i < lanes; ++i) store_element(floats[i], destination[i]);
  }

  // `flatten` inlines everything that `task` calls, so that all of it is compiled for the instruction set.
  template <typename Task>
  [[gnu::flatten]] static void run_task(const Task& task) {
    task(Portable{});
  }

 private:
  static float load_element(float element) { return element; }
  static float load_element(const Float16& element) { return element; }
  static float load_element(const BFloat16& element) { return std::bit_cast<float>(std::uint32_t{element.x} << 16U); }

  static void store_element(float value, float& element) { element = value; }
  static void store_element(float value, Float16& element) { element.x = Float16(value).x; }
  static void store_element(float value, BFloat16& element) { element.x = round_to_bfloat16(value) >> 16U; }

  // Only a range shorter than one vector needs these. Inlined at every use, they would dominate the compile time.
  template <typename T>
  [[gnu::noinline]] static void load_partial_vector(const T* source, int count, float* floats) {
    for (int i = 0; i < lanes; ++i) floats[i] = i < count ? load_element(source[i]) : 0;
  }

  template <typename T>
  [[gnu::noinline]] static void store_partial_vector(const float* floats, int count, T* destination) {
    for (int i = 0; i < count; ++i) store_element(floats[i], destination[i]);
  }
};

#ifdef __x86_64__
#define SUITES_AVX2 gnu::target("avx2,fma,f16c")
#define SUITES_AVX512 gnu::target("avx512f,avx512bw,avx512dq,avx512vl,fma,f16c")

struct Avx2 {
  static constexpr int lanes = 8;

  template <typename T>
  [[SUITES_AVX2]] static void load_floats(const T* source, int count, float* floats) {
    if constexpr (std::is_same_v<T, float>) {
      const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
      _mm256_store_ps(floats, count == lanes ? _mm256_loadu_ps(source) : _mm256_maskload_ps(source, mask));
    } else if constexpr (std::is_same_v<T, Float16>) {
      _mm256_store_ps(floats, _mm256_cvtph_ps(load_16_bit_elements(source, count)));
    } else {
      _mm256_store_ps(floats, _mm256_castsi256_ps(
                                  _mm256_slli_epi32(_mm256_cvtepu16_epi32(load_16_bit_elements(source, count)), 16)));
    }
  }

  template <typename T>
  [[SUITES_AVX2]] static __m128i load_16_bit_elements(const T* source, int count) {
    if (count == lanes) return _mm_loadu_si128(reinterpret_cast<const __m128i*>(source));
    // AVX2 can only mask 32-bit lanes, that is, pairs of elements. The lanes after the last pair get the last element.
    const __m128i mask = _mm_cmpgt_epi32(_mm_set1_epi32(count / 2), _mm_setr_epi32(0, 1, 2, 3));
    const __m128i last = _mm_set1_epi16(static_cast<std::int16_t>(count > 0 ? source[count - 1].x : 0));
    return _mm_blendv_epi8(last, _mm_maskload_epi32(reinterpret_cast<const int*>(source), mask), mask);
  }

  template <typename T>
  [[SUITES_AVX2]] static void store_floats(const float* floats, int count, T* destination) {
    std::array<T, lanes> padded;
    T* target = count == lanes ? destination : padded.data();
    if constexpr (std::is_same_v<T, float>) {
      _mm256_storeu_ps(target, _mm256_load_ps(floats));
    } else if constexpr (std::is_same_v<T, Float16>) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(target),
                       _mm256_cvtps_ph(_mm256_load_ps(floats), _MM_FROUND_TO_NEAREST_INT));
    } else {
      alignas(32) std::array<std::uint32_t, lanes> bits;
#pragma omp simd
      for (int i = 0; i < lanes; ++i) bits[i] = round_to_bfloat16(floats[i]) >> 16U;
      const auto* halves = reinterpret_cast<const __m128i*>(bits.data());
      _mm_storeu_si128(reinterpret_cast<__m128i*>(target), _mm_packus_epi32(halves[0], halves[1]));
    }
    if (count < lanes) std::copy_n(padded.begin(), count, destination);
  }

  template <typename Task>
  [[SUITES_AVX2, gnu::flatten]] static void run_task(const Task& task) {
    task(Avx2{});
  }
};

struct Avx512 {
  static constexpr int lanes = 16;

  static __mmask16 make_lane_mask(int count) { return (1U << count) - 1; }

  template <typename T>
  [[SUITES_AVX512]] static void load_floats(const T* source, int count, float* floats) {
    const __mmask16 mask = make_lane_mask(count);
    if constexpr (std::is_same_v<T, float>) {
      _mm512_store_ps(floats, _mm512_maskz_loadu_ps(mask, source));
    } else if constexpr (std::is_same_v<T, Float16>) {
      _mm512_store_ps(floats, _mm512_maskz_cvtph_ps(mask, _mm256_maskz_loadu_epi16(mask, source)));
    } else {
      // One permutation moves each element to the upper half of its lane, and zeroes the lower half.
      const __m512i source_indices =
          _mm512_maskz_slli_epi32(0xFFFF, _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15), 16);
      const __m512i bits = _mm512_castsi256_si512(_mm256_maskz_loadu_epi16(mask, source));
      _mm512_store_si512(floats, _mm512_maskz_permutexvar_epi16(0xAAAA'AAAA, source_indices, bits));
    }
  }

  template <typename T>
  [[SUITES_AVX512]] static void store_floats(const float* floats, int count, T* destination) {
    const __mmask16 mask = make_lane_mask(count);
    if constexpr (std::is_same_v<T, float>) {
      _mm512_mask_storeu_ps(destination, mask, _mm512_load_ps(floats));
    } else if constexpr (std::is_same_v<T, Float16>) {
      const __m256i halves = _mm512_maskz_cvtps_ph(mask, _mm512_load_ps(floats), _MM_FROUND_TO_NEAREST_INT);
      _mm256_mask_storeu_epi16(destination, mask, halves);
    } else {
      alignas(64) std::array<std::uint32_t, lanes> bits;
#pragma omp simd
      for (int i = 0; i < lanes; ++i) bits[i] = round_to_bfloat16(floats[i]);
      const __m256i upper_halves = _mm256_setr_epi16(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
      const __m512i packed =
          _mm512_permutexvar_epi16(_mm512_castsi256_si512(upper_halves), _mm512_load_si512(bits.data()));
      _mm256_mask_storeu_epi16(destination, mask, _mm512_maskz_extracti64x4_epi64(0xF, packed, 0));
    }
  }

  template <typename Task>
  [[SUITES_AVX512, gnu::flatten]] static void run_task(const Task& task) {
    task(Avx512{});
  }
};
#endif

}  // namespace suites::cpu

template <>
inline constexpr std::optional<kg::DType> kg::dtype_of<suites::cpu::Float16> = kg::float16;
template <>
inline constexpr std::optional<kg::DType> kg::dtype_of<suites::cpu::BFloat16> = kg::bfloat16;
