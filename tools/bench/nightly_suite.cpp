// Kernels for nightly.py. With PLANTED defined as 1, the kernel `planted` repeats the fraction PLANT_SHARE of its work
// on the case whose `n` equals PLANT_SIZE. Both are environment variables.

#include <kernelgate/kernelgate.h>

#include <cmath>
#include <cstdlib>

#if WITH_GPU
#include "nightly_launchers.h"
#endif

namespace {

std::int64_t count_repeated_elements([[maybe_unused]] std::int64_t count) {
#if PLANTED
  const auto read_setting = [](const char* name) {
    const char* text = std::getenv(name);
    return text == nullptr ? 0 : std::strtod(text, nullptr);
  };
  static const double share = read_setting("PLANT_SHARE"), size = read_setting("PLANT_SIZE");
  if (static_cast<double>(count) == size) return std::llround(share * size);
#endif
  return 0;
}

// Compute-bound, so that a second pass takes as long as the first.
auto make_squash_kernel(bool planted) {
  return [planted](kg::Call& call) {
    const auto* x = call.in<float>("x");
    auto* out = call.out<float>("out");
    const std::int64_t count = call.axis("n");
    for (const std::int64_t pass : {count, planted ? std::min(count, count_repeated_elements(count)) : 0}) {
      for (std::int64_t i = 0; i < pass; ++i) out[i] = std::tanh(x[i]);
    }
  };
}

}  // namespace

KG_OP(squash).input("x", {"n"}).output("out", {"n"});
KG_REFERENCE(squash, [](const at::Tensor& x) { return x.tanh(); });
KG_KERNEL(squash, plain, make_squash_kernel(false)).on(kg::cpu).dtypes({kg::float32});
KG_KERNEL(squash, planted, make_squash_kernel(true)).on(kg::cpu).dtypes({kg::float32});

#if WITH_GPU
namespace {

auto make_sum_kernel(int threads, bool planted = false) {
  return [=](kg::Call& call) {
    const std::int64_t count = call.axis("n");
    launch_sum(call.stream(), threads, call.in<float>("a"), call.in<float>("b"), call.out<float>("out"), count,
               planted ? count_repeated_elements(count) : 0);
  };
}

}  // namespace

KG_OP(sum).input("a", {"n"}).input("b", {"n"}).output("out", {"n"});
KG_REFERENCE(sum, [](const at::Tensor& a, const at::Tensor& b) { return a.add(b); });
KG_KERNEL(sum, threads_128, make_sum_kernel(128)).on(kg::cuda).dtypes({kg::float32});
KG_KERNEL(sum, threads_256, make_sum_kernel(256)).on(kg::cuda).dtypes({kg::float32});
KG_KERNEL(sum, threads_512, make_sum_kernel(512)).on(kg::cuda).dtypes({kg::float32});
KG_KERNEL(sum, threads_1024, make_sum_kernel(1024)).on(kg::cuda).dtypes({kg::float32});
KG_KERNEL(sum, planted, make_sum_kernel(256, true)).on(kg::cuda).dtypes({kg::float32});
#endif
