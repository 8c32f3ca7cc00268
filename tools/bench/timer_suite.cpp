#include "timer_launchers.h"

#include <kernelgate/kernelgate.h>

namespace {

void run_add(kg::Call& call) {
  launch_add(call.stream(), call.in<float>("a"), call.in<float>("b"), call.out<float>("out"), call.numel("a"));
}

auto make_spin_kernel(std::int64_t percent) {
  return [percent](kg::Call& call) {
    const auto* x = call.in<float>("x");
    auto* out = call.out<float>("out");
    const std::int64_t nanoseconds = call.axis("nanoseconds") * percent / 100;
    for (std::int64_t remaining = call.axis("launches"); remaining > 0; --remaining)
      launch_spin(call.stream(), x, out, nanoseconds);
  };
}

}  // namespace

// The axis `run` only serves to repeat a case.
KG_OP(timed_add)
    .input("a", {"rows", "cols"})
    .input("b", {"rows", "cols"})
    .output("out", {"rows", "cols"})
    .axis("run", 0);
KG_REFERENCE(timed_add, [](const at::Tensor& a, const at::Tensor& b) { return a.add(b); });
KG_KERNEL(timed_add, plain, run_add).on(kg::cuda).dtypes({kg::float32});
KG_KERNEL(timed_add, twin, run_add).on(kg::cuda).dtypes({kg::float32});

KG_OP(timed_spin).input("x", {1}).output("out", {1}).axis("nanoseconds").axis("launches", 1).axis("run", 0);
KG_REFERENCE(timed_spin, [](const at::Tensor& x) { return x.clone(); });
KG_KERNEL(timed_spin, plain, make_spin_kernel(100)).on(kg::cuda).dtypes({kg::float32});
KG_KERNEL(timed_spin, longer, make_spin_kernel(101)).on(kg::cuda).dtypes({kg::float32});
