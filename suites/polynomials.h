#pragma once
// Polynomial approximations that cpu/math.h and cuda/math.cuh share.

#ifdef __CUDACC__
#define SUITES_DEVICE __device__
#else
#define SUITES_DEVICE
#endif

namespace suites::math {

/// Horner's method. The coefficients are in order of increasing degree.
template <typename... Higher>
SUITES_DEVICE float evaluate_polynomial(float x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return constant;
  } else {
    return constant + x * evaluate_polynomial(x, higher...);
  }
}

/// A minimax approximation of log2(erfc(x)). Requires `x >= 0`.
SUITES_DEVICE inline float approximate_log2_erfc(float x) {
  return x * evaluate_polynomial(x, -1.62790859F, -0.918416381F, -0.148481622F, 0.0282536838F, -0.000774632732F,
                                 -0.00148943963F, 0.000445507001F, -4.53585162e-05F);
}

}  // namespace suites::math
