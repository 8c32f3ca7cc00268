#pragma once
// The operands of a row formula: its arguments after the row. The formula receives them as pointers and floats.
//
// `get_argument(start, col)` returns the formula's argument for the row that begins at element `start` of the first
// input, from column `col` onward.

#include "formulas.h"

#include <cstdint>

namespace suites {

/// A tensor with the shape of the first input. `T` is const for an input.
template <typename T>
struct Matrix {
  [[nodiscard]] SUITES_DEVICE T* get_argument(std::int64_t start, std::int64_t col = 0) const {
    return data + start + col;
  }
  T* data;
};

/// An input with one element per column.
template <typename T>
struct Vector {
  [[nodiscard]] SUITES_DEVICE const T* get_argument(std::int64_t /*start*/, std::int64_t col = 0) const {
    return data + col;
  }
  const T* data;
};

struct Scalar {
  [[nodiscard]] SUITES_DEVICE float get_argument(std::int64_t /*start*/, std::int64_t /*col*/ = 0) const {
    return value;
  }
  float value;
};

}  // namespace suites
