// Step 2: a block for each tile of c. It stages slices of a and b in shared memory, and each thread keeps a square of
// sums in registers, so that a value loaded once is used many times.

#include "product.h"

namespace {

/// A block has `side` × `side` threads, and each slice covers `side` values of k.
constexpr int side = 16;

template <int tile>
__global__ void __launch_bounds__(side* side) multiply_tiled(MatmulArguments p) {
  constexpr int per_thread = tile / side;
  __shared__ float a_slice[tile][side], b_slice[side][tile];
  const std::int64_t tiles_across = (p.n + tile - 1) / tile;
  const std::int64_t top = blockIdx.x / tiles_across * tile, left = blockIdx.x % tiles_across * tile;
  // A thread's rows and columns are `side` apart, so that adjacent threads access adjacent addresses.
  const int x = threadIdx.x, y = threadIdx.y;

  float sums[per_thread][per_thread] = {};
  for (std::int64_t depth = 0; depth < p.k; depth += side) {
    for (int i = 0; i < per_thread; ++i) {
      const int row = y + i * side, col = x + i * side;
      a_slice[row][x] = top + row < p.m && depth + x < p.k ? p.a[(top + row) * p.k + depth + x] : 0;
      b_slice[y][col] = depth + y < p.k && left + col < p.n ? p.b[(depth + y) * p.n + left + col] : 0;
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < side; ++step) {
      for (int i = 0; i < per_thread; ++i) {
        for (int j = 0; j < per_thread; ++j) sums[i][j] += a_slice[y + i * side][step] * b_slice[step][x + j * side];
      }
    }
    __syncthreads();
  }

  for (int i = 0; i < per_thread; ++i) {
    for (int j = 0; j < per_thread; ++j) {
      const std::int64_t row = top + y + i * side, col = left + x + j * side;
      if (row < p.m && col < p.n) p.c[row * p.n + col] = sums[i][j];
    }
  }
}

void launch_tiled(kg::Call& call) {
  const MatmulArguments p(call);
  const std::int64_t tile = call.param("tile");
  const auto kernel = tile == 32 ? multiply_tiled<32> : tile == 64 ? multiply_tiled<64> : multiply_tiled<128>;
  const std::int64_t tiles = (p.m + tile - 1) / tile * ((p.n + tile - 1) / tile);
  if (tiles > 0) kernel<<<tiles, dim3(side, side), 0, call.stream()>>>(p);
}

}  // namespace

KG_KERNEL(matmul, tiled, launch_tiled).on(kg::cuda).dtypes({kg::float32}).tune("tile", {32, 64, 128});
