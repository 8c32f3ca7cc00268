// Step 1: a thread for each element of c, which reads its row and its column from global memory.

#include "product.h"

namespace {

constexpr int threads = 256;

__global__ void multiply_naive(MatmulArguments p) {
  const std::int64_t element = std::int64_t{blockIdx.x} * threads + threadIdx.x;
  if (element >= p.m * p.n) return;
  const std::int64_t row = element / p.n, col = element % p.n;
  float sum = 0;
  for (std::int64_t i = 0; i < p.k; ++i) sum += p.a[row * p.k + i] * p.b[i * p.n + col];
  p.c[element] = sum;
}

void launch_naive(kg::Call& call) {
  const std::int64_t elements = call.numel("c");
  if (elements > 0)
    multiply_naive<<<(elements + threads - 1) / threads, threads, 0, call.stream()>>>(MatmulArguments(call));
}

}  // namespace

KG_KERNEL(matmul, naive, launch_naive).on(kg::cuda).dtypes({kg::float32});
