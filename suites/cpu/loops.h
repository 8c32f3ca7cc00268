#pragma once
// The two vectorized loops of every CPU kernel, a map and a reduction, and their division among threads.

#include "simd.h"

#include <ATen/Parallel.h>

#include <string>

namespace at {
// Declared in <ATen/Version.h>, which takes longer to parse than all other headers of a kernel file together.
TORCH_API std::string get_cpu_capability();
}  // namespace at

namespace suites::cpu {

/// Calls `task(isa)` with the instruction set that torch uses: the widest available, or that of ATEN_CPU_CAPABILITY.
template <typename Task>
void dispatch_to_isa(const Task& task) {
#ifdef __x86_64__
  static const std::string capability = at::get_cpu_capability();
  if (capability == "AVX512") return Avx512::run_task(task);
  if (capability == "AVX2") return Avx2::run_task(task);
#endif
  Portable::run_task(task);
}

inline constexpr std::int64_t min_elements_per_thread = 16384;

/// Divides the items [0, `item_count`) among torch's threads, each of which calls `task(isa, begin, end)`.
template <typename Task>
void run_in_parallel(std::int64_t item_count, std::int64_t elements_per_item, const Task& task) {
  const std::int64_t grain_size = min_elements_per_thread / elements_per_item;
  at::parallel_for(0, item_count, grain_size, [&](std::int64_t begin, std::int64_t end) {
    dispatch_to_isa([&](auto isa) { task(isa, begin, end); });
  });
}

template <typename Isa, typename T>
FloatVector<Isa::lanes> load_vector(const T* source, int count) {
  FloatVector<Isa::lanes> vector;
  Isa::load_floats(source, count, vector.data());
  return vector;
}

template <typename Function, int Lanes, typename... Others>
FloatVector<Lanes> map_lanes(Function function, const FloatVector<Lanes>& in, const Others&... others) {
  FloatVector<Lanes> out;
#pragma omp simd
  for (int i = 0; i < Lanes; ++i) out.data()[i] = function(in.data()[i], others.data()[i]...);
  return out;
}

/// out[i] = function(in[i]...) for each i in [begin, end). `out` must not alias an input.
template <typename Isa, typename Function, typename T, typename... In>
void map_range(Isa /*isa*/, std::int64_t begin, std::int64_t end, Function function, T* out, const In*... in) {
  constexpr int lanes = Isa::lanes;
  const auto map_vector = [&](std::int64_t first, int count) {
    Isa::store_floats(map_lanes(function, load_vector<Isa>(in + first, count)...).data(), count, out + first);
  };
  if (end - begin < lanes) return map_vector(begin, static_cast<int>(end - begin));
  for (; begin + lanes < end; begin += lanes) map_vector(begin, lanes);
  // A partial vector is slow to load and store, so the last vector overlaps the previous one.
  map_vector(end - lanes, lanes);
}

/// Sets the lanes outside [begin, end) to `fill_value`.
template <int Lanes>
FloatVector<Lanes> mask_lanes(const FloatVector<Lanes>& vector, int begin, int end, float fill_value) {
  FloatVector<Lanes> masked;
#pragma omp simd
  for (int i = 0; i < Lanes; ++i) {
    const float value = vector.data()[i];
    masked.data()[i] = i >= begin && i < end ? value : fill_value;
  }
  return masked;
}

template <int Count, typename Operation>
float reduce_lanes(Operation operation, const float* values) {
  std::array<float, Count / 2> pair_results;
#pragma omp simd
  for (int i = 0; i < Count / 2; ++i) pair_results[i] = operation(values[i], values[i + Count / 2]);
  if constexpr (Count == 2) {
    return pair_results[0];
  } else {
    return reduce_lanes<Count / 2>(operation, pair_results.data());
  }
}

/// Reduces function(in[i]...) over each i in [begin, end).
template <typename Isa, typename Operation, typename Function, typename... In>
float reduce_range(Isa /*isa*/, std::int64_t begin, std::int64_t end, Operation operation, Function function,
                   const In*... in) {
  constexpr int lanes = Isa::lanes;
  using Floats = FloatVector<lanes>;
  const auto read_vector = [&](std::int64_t first, int count = Isa::lanes) {
    return map_lanes(function, load_vector<Isa>(in + first, count)...);
  };
  // Copying `left` lets an accumulator stay in a register.
  const auto merge_vectors = [&](const Floats& left, const Floats& right) {
    return map_lanes(operation, Floats(left), right);
  };
  if (end - begin < lanes) {
    const auto count = static_cast<int>(end - begin);
    return reduce_lanes<lanes>(operation, mask_lanes(read_vector(begin, count), 0, count, Operation::identity).data());
  }

  // The compiler may not reassociate a float reduction, but it vectorizes one independent reduction per lane.
  const Floats identities = map_lanes([](float) { return Operation::identity; }, Floats{});
  Floats total = identities;
  // Four vectors per step shorten the dependency chain. A partial result per chunk limits the rounding error.
  constexpr std::int64_t step = 4 * lanes, chunk_size = 64 * step;
  while (begin + step <= end) {
    Floats partial = identities;
    for (const std::int64_t chunk_end = std::min(begin + chunk_size, end); begin + step <= chunk_end; begin += step) {
      partial = merge_vectors(
          partial, merge_vectors(merge_vectors(read_vector(begin), read_vector(begin + lanes)),
                                 merge_vectors(read_vector(begin + 2 * lanes), read_vector(begin + 3 * lanes))));
    }
    total = merge_vectors(total, partial);
  }
  for (; begin + lanes <= end; begin += lanes) total = merge_vectors(total, read_vector(begin));
  if (const auto tail_size = static_cast<int>(end - begin); tail_size > 0) {
    total = merge_vectors(total, mask_lanes(read_vector(end - lanes), lanes - tail_size, lanes, Operation::identity));
  }
  return reduce_lanes<lanes>(operation, Floats(total).data());
}

}  // namespace suites::cpu
