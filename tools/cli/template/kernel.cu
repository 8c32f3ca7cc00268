#include <kernelgate/kernel.h>

namespace {

__global__ void add_relu(std::int64_t n, const float* a, const float* b, float* out) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const float sum = a[i] + b[i];
  out[i] = sum < 0 ? 0 : sum;  // Unlike fmaxf, this keeps a NaN.
}

void launch_add_relu(kg::Call& call) {
  constexpr int threads = 256;
  const std::int64_t n = call.axis("n");
  if (n == 0) return;
  add_relu<<<(n + threads - 1) / threads, threads, 0, call.stream()>>>(n, call.in<float>("a"), call.in<float>("b"),
                                                                       call.out<float>("out"));
}

}  // namespace

KG_KERNEL(add_relu, fused, launch_add_relu).on(kg::cuda).dtypes({kg::float32});
