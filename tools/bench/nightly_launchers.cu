#include "nightly_launchers.h"

namespace {

__global__ void add_packs(const float4* a, const float4* b, float4* out, std::int64_t packs, std::int64_t total) {
  const std::int64_t thread = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (thread >= total) return;
  const std::int64_t i = thread < packs ? thread : thread - packs;
  const float4 x = a[i], y = b[i];
  out[i] = make_float4(x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w);
}

}  // namespace

void launch_sum(CUstream_st* stream, int threads, const float* a, const float* b, float* out, std::int64_t count,
                std::int64_t repeated) {
  const std::int64_t packs = count / 4, total = packs + (repeated < count ? repeated : count) / 4;
  add_packs<<<static_cast<unsigned>((total + threads - 1) / threads), threads, 0, stream>>>(
      reinterpret_cast<const float4*>(a), reinterpret_cast<const float4*>(b), reinterpret_cast<float4*>(out), packs,
      total);
}
