// The GPU kernel of the op in axpy.cpp.

#include <kernelgate/kernel.h>

namespace {

__global__ void compute_axpy(std::int64_t n, float alpha, const float* x, float* y) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < n) y[i] += alpha * x[i];
}

void launch_axpy(kg::Call& call) {
  const std::int64_t n = call.axis("n");
  const std::int64_t threads = call.param("threads");
  if (n == 0) return;
  compute_axpy<<<(n + threads - 1) / threads, threads, 0, call.stream()>>>(n, call.scalar<float>("alpha"),
                                                                           call.in<float>("x"), call.out<float>("y"));
}

}  // namespace

KG_KERNEL(axpy, per_element, launch_axpy).on(kg::cuda).dtypes({kg::float32}).tune("threads", {64, 256});
