#pragma once
// Rows of up to `max_narrow_cols` columns would leave most lanes of a vector unused. They are processed in batches of
// one row per lane.

#include "../narrow_row.h"
#include "../operands.h"
#include "loops.h"

namespace suites::cpu {

inline constexpr int max_narrow_cols = 4;

/// `Count` elements of a matrix, converted to float32.
template <typename T, int Count>
struct Batch {
  float* get_argument(std::int64_t start) { return values.data() + start; }

  alignas(64) std::array<float, Count> values;
  T* address;
};

/// A vector operand, converted to float32.
template <int Lanes>
struct ConvertedVector {
  [[nodiscard]] const float* get_argument(std::int64_t /*start*/) const { return values.data(); }
  FloatVector<Lanes> values;
};

template <typename Isa, int Cols, typename T>
Batch<T, Cols * Isa::lanes> load_batch(Matrix<T> matrix, std::int64_t first_row) {
  Batch<T, Cols * Isa::lanes> batch;
  batch.address = matrix.get_argument(first_row * Cols);
  if constexpr (std::is_const_v<T>) {
    for (int i = 0; i < Cols * Isa::lanes; i += Isa::lanes)
      Isa::load_floats(batch.address + i, Isa::lanes, batch.get_argument(i));
  }
  return batch;
}

template <typename Isa, int Cols, typename T>
ConvertedVector<Isa::lanes> load_batch(Vector<T> vector, std::int64_t /*first_row*/) {
  return {load_vector<Isa>(vector.data, Cols)};
}

template <typename Isa, int Cols>
Scalar load_batch(Scalar scalar, std::int64_t /*first_row*/) {
  return scalar;
}

template <typename Isa, typename T, int Count>
void store_batch(Batch<T, Count>& batch) {
  if constexpr (!std::is_const_v<T>) {
    for (int i = 0; i < Count; i += Isa::lanes) Isa::store_floats(batch.get_argument(i), Isa::lanes, batch.address + i);
  }
}

template <typename Isa, typename Operand>
void store_batch(Operand& /*vector_or_scalar*/) {}

template <typename Isa, int Cols, typename Formula, typename... Batches>
void run_batch(Formula formula, Batches&&... batches) {
#pragma omp simd
  for (int row = 0; row < Isa::lanes; ++row) run_narrow_row<Cols>(formula, row, batches...);
  (store_batch<Isa>(batches), ...);
}

/// If `cols <= Cols`, processes all whole batches of the rows [begin, end). Returns the first unprocessed row.
template <int Cols = max_narrow_cols, typename Isa, typename Formula, typename T, typename... Operands>
std::int64_t run_narrow_rows(Isa isa, std::int64_t begin, std::int64_t end, Formula formula, std::int64_t cols, T* out,
                             const T* in, Operands... operands) {
  if constexpr (Cols > 1) {
    if (cols < Cols) return run_narrow_rows<Cols - 1>(isa, begin, end, formula, cols, out, in, operands...);
  }
  for (; cols == Cols && begin + Isa::lanes <= end; begin += Isa::lanes) {
    run_batch<Isa, Cols>(formula, load_batch<Isa, (ReducesToScalar<Formula> ? 1 : Cols)>(Matrix<T>{out}, begin),
                         load_batch<Isa, Cols>(Matrix<const T>{in}, begin), load_batch<Isa, Cols>(operands, begin)...);
  }
  return begin;
}

}  // namespace suites::cpu
