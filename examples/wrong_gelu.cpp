// A subtly wrong kernel. The tanh formula for GELU is never off by more than 0.0005, so a tolerance of 0.001 lets it
// through. That is still far more than float32's rounding explains, and the gate rejects it.
//
//   build/bin/example_wrong_gelu examples/wrong_gelu.yaml

#include <kernelgate/kernelgate.h>

#include <ATen/ops/gelu.h>

#include <numbers>

KG_OP(gelu).input("x", {"rows", "cols"}).output("out", {"rows", "cols"});
KG_REFERENCE(gelu, [](const at::Tensor& x) { return at::gelu(x); });

KG_KERNEL(gelu, erf_formula,
          [](const at::Tensor& x) { return x.div(std::numbers::sqrt2).erf_().add_(1).mul_(x).div_(2); });
KG_KERNEL(gelu, tanh_formula, [](const at::Tensor& x) { return at::gelu(x, "tanh"); });
