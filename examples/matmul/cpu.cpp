// The first two steps on one CPU core, for following the tutorial without a GPU.

#include "product.h"

#include <algorithm>

namespace {

void multiply_naive(kg::Call& call) {
  const auto [m, n, k, a, b, c] = MatmulArguments(call);
  for (std::int64_t row = 0; row < m; ++row) {
    for (std::int64_t col = 0; col < n; ++col) {
      float sum = 0;
      for (std::int64_t i = 0; i < k; ++i) sum += a[row * k + i] * b[i * n + col];
      c[row * n + col] = sum;
    }
  }
}

/// Multiplies every row of `a` by one tile of `b` while that tile is cached. The innermost loop vectorizes.
void multiply_tiled(kg::Call& call) {
  const auto [m, n, k, a, b, c] = MatmulArguments(call);
  const std::int64_t tile = call.param("tile");
  std::fill_n(c, m * n, 0.0F);
  for (std::int64_t top = 0; top < k; top += tile) {
    for (std::int64_t left = 0; left < n; left += tile) {
      const std::int64_t bottom = std::min(top + tile, k), right = std::min(left + tile, n);
      for (std::int64_t row = 0; row < m; ++row) {
        for (std::int64_t i = top; i < bottom; ++i) {
          const float factor = a[row * k + i];
          for (std::int64_t col = left; col < right; ++col) c[row * n + col] += factor * b[i * n + col];
        }
      }
    }
  }
}

}  // namespace

KG_KERNEL(matmul, naive, multiply_naive).on(kg::cpu).dtypes({kg::float32});
KG_KERNEL(matmul, tiled, multiply_tiled).on(kg::cpu).dtypes({kg::float32}).tune("tile", {32, 64, 128});
