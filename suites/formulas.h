#pragma once
// The arithmetic of each op, in float32, shared by both devices. The templates in cpu/ and cuda/ do the memory
// accesses.

#ifdef __CUDACC__
#include "cuda/math.cuh"
#else
#include "cpu/math.h"
#endif

#include <cmath>
#include <numbers>

namespace suites {

// An elementwise formula takes one float from each input.

struct Abs {
  SUITES_DEVICE float operator()(float x) const { return fabsf(x); }
};

struct Add {
  static constexpr float identity = 0;
  SUITES_DEVICE float operator()(float a, float b) const { return a + b; }
};

struct Mul {
  SUITES_DEVICE float operator()(float a, float b) const { return a * b; }
};

/// May ignore a NaN argument.
struct Max {
  static constexpr float identity = -INFINITY;
  SUITES_DEVICE float operator()(float a, float b) const { return math::max(a, b); }
};

struct Square {
  SUITES_DEVICE float operator()(float x) const { return x * x; }
};

struct Identity {
  SUITES_DEVICE float operator()(float x) const { return x; }
};

/// Propagates NaN, which `fmaxf(x, 0)` would not.
struct Relu {
  SUITES_DEVICE float operator()(float x) const { return x < 0 ? 0 : x; }
};

struct AddRelu {
  SUITES_DEVICE float operator()(float a, float b) const { return Relu{}(a + b); }
};

struct Gelu {
  SUITES_DEVICE float operator()(float x) const {
    return 0.5F * x * math::compute_one_plus_erf(x * (std::numbers::sqrt2_v<float> / 2));
  }
};

struct Tanh {
  SUITES_DEVICE float operator()(float x) const { return math::tanh(x); }
};

struct Sigmoid {
  SUITES_DEVICE float operator()(float x) const { return math::divide_fast(1, 1 + math::compute_exp_fast(-x)); }
};

struct Silu {
  SUITES_DEVICE float operator()(float x) const { return x * Sigmoid{}(x); }
};

struct SiluMul {
  SUITES_DEVICE float operator()(float gate, float up) const { return Silu{}(gate)*up; }
};

// A row formula takes a row of the first input, then the kernel's operands (see operands.h). Every row type
// has this interface, where x is an element of the row:
//
//   get_column_count()           the number of elements
//   reduce(operation, function)  the reduction of function(x); `function` defaults to Identity
//   map(function)                the row of function(x)
//   combine(function, operand)   the row of function(x, y), where y is the element of `operand` in the same column
//   store()                      writes the row to "out"
//   store_copy(destination)      writes the row to another output, and returns the row to continue with
//
// A formula's `reductions` is its number of calls of `reduce` and `moments_of`.

/// A formula that does not call `store`, and returns the element of "out" for its row.
template <typename Formula>
concept ReducesToScalar = Formula::reduces_to_scalar;

template <typename Row, typename Function = Identity>
SUITES_DEVICE float compute_mean(const Row& row, Function function = {}) {
  return math::divide_fast(row.reduce(Add{}, function), static_cast<float>(row.get_column_count()));
}

struct Moments {
  float mean, variance;
};

template <typename Row>
SUITES_DEVICE Moments moments_of(const Row& row) {
  // Two passes, because mean(x²) − mean(x)² suffers from cancellation when the mean is far from zero.
  const float mean = compute_mean(row);
  return {mean, compute_mean(row, [mean](float x) { return Square{}(x - mean); })};
}

struct RowSum {
  static constexpr int reductions = 1;
  static constexpr bool reduces_to_scalar = true;

  template <typename Row>
  SUITES_DEVICE float operator()(const Row& row) const {
    return row.reduce(Add{});
  }
};

struct Softmax {
  static constexpr int reductions = 2;

  template <typename Row>
  SUITES_DEVICE void operator()(const Row& row) const {
    // Subtracting the maximum prevents exp from overflowing. A NaN propagates to the whole row through the sum.
    const float maximum = row.reduce(Max{});
    const auto weights = row.map([maximum](float x) { return math::compute_exp_fast(x - maximum); });
    const float scale = math::divide_fast(1, weights.reduce(Add{}));
    weights.map([scale](float weight) { return weight * scale; }).store();
  }
};

struct RmsNorm {
  static constexpr int reductions = 1;

  template <typename Row, typename T>
  SUITES_DEVICE void operator()(const Row& row, const T* weight, float eps) const {
    const float scale = math::rsqrt(compute_mean(row, Square{}) + eps);
    row.combine([scale](float x, float w) { return x * scale * w; }, weight).store();
  }
};

struct AddRmsNorm {
  static constexpr int reductions = 1;

  template <typename Row, typename T>
  SUITES_DEVICE void operator()(const Row& row, const T* residual, const T* weight, float eps, T* sum) const {
    RmsNorm{}(row.combine(Add{}, residual).store_copy(sum), weight, eps);
  }
};

struct LayerNorm {
  static constexpr int reductions = 1;

  template <typename Row, typename T>
  SUITES_DEVICE void operator()(const Row& row, const T* weight, const T* bias, float eps) const {
    const Moments moments = moments_of(row);
    const float mean = moments.mean, scale = math::rsqrt(moments.variance + eps);
    row.combine([mean](float x, float w) { return (x - mean) * w; }, weight)
        .combine([scale](float x, float b) { return x * scale + b; }, bias)
        .store();
  }
};

}  // namespace suites
