#pragma once
// The row interface of formulas.h for a row of a few columns, whose count is a compile-time constant. Both devices
// use it.

#include "formulas.h"

#include <cstdint>
#include <utility>

namespace suites {

/// `Col` is the sequence 0, 1, ... of column indices. Expanding it in place of a loop keeps `values` in registers.
template <typename T, int... Col>
struct NarrowRow {
  [[nodiscard]] SUITES_DEVICE std::int64_t get_column_count() const { return sizeof...(Col); }

  template <typename Operation, typename Function = Identity>
  [[nodiscard]] SUITES_DEVICE float reduce(Operation operation, Function function = {}) const {
    float result = function(values[0]);
    ((result = Col == 0 ? result : operation(result, function(values[Col]))), ...);
    return result;
  }

  template <typename Function>
  [[nodiscard]] SUITES_DEVICE NarrowRow map(Function function) const {
    return {{function(values[Col])...}, out};
  }

  template <typename Function>
  [[nodiscard]] SUITES_DEVICE NarrowRow combine(Function function, const T* operand) const {
    return {{function(values[Col], math::convert_to_float(operand[Col]))...}, out};
  }

  SUITES_DEVICE void store() const { ((out[Col] = static_cast<T>(values[Col])), ...); }

  [[nodiscard]] SUITES_DEVICE NarrowRow store_copy(T* destination) const {
    NarrowRow{{values[Col]...}, destination}.store();
    return *this;
  }

  float values[sizeof...(Col)];  // NOLINT(modernize-avoid-c-arrays): std::array's members are host functions.
  T* out;
};

template <typename T, int... Col>
SUITES_DEVICE NarrowRow<T, Col...> load_narrow_row(const T* in, T* out, std::integer_sequence<int, Col...> /*cols*/) {
  return {{math::convert_to_float(in[Col])...}, out};
}

/// Runs `formula` on the row with index `row`. `out`, `in` and `operands` provide `get_argument`, as in operands.h.
template <int Cols, typename Formula, typename Out, typename In, typename... Operands>
SUITES_DEVICE void run_narrow_row(Formula formula, std::int64_t row, Out& out, In& in, Operands&... operands) {
  constexpr std::make_integer_sequence<int, Cols> cols;
  const std::int64_t start = row * Cols;
  if constexpr (ReducesToScalar<Formula>) {
    *out.get_argument(row) =
        formula(load_narrow_row(in.get_argument(start), out.get_argument(0), cols), operands.get_argument(start)...);
  } else {
    formula(load_narrow_row(in.get_argument(start), out.get_argument(start), cols), operands.get_argument(start)...);
  }
}

}  // namespace suites
