// The shipped ops and their references. Their kernels are in cpu/ and cuda/.

#include <kernelgate/kernelgate.h>

#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/silu.h>

using at::Tensor;

KG_OP(relu).input("x", {"rows", "cols"}).output("out", {"rows", "cols"}).flops("rows * cols");
KG_REFERENCE(relu, [](const Tensor& x) { return x.relu(); });

KG_OP(gelu).input("x", {"rows", "cols"}).output("out", {"rows", "cols"}).flops("5 * rows * cols");
KG_REFERENCE(gelu, [](const Tensor& x) { return at::gelu(x); });

KG_OP(silu).input("x", {"rows", "cols"}).output("out", {"rows", "cols"}).flops("4 * rows * cols");
KG_REFERENCE(silu, [](const Tensor& x) { return at::silu(x); });

KG_OP(sigmoid).input("x", {"rows", "cols"}).output("out", {"rows", "cols"}).flops("4 * rows * cols");
KG_REFERENCE(sigmoid, [](const Tensor& x) { return x.sigmoid(); });

KG_OP(tanh).input("x", {"rows", "cols"}).output("out", {"rows", "cols"}).flops("rows * cols");
KG_REFERENCE(tanh, [](const Tensor& x) { return x.tanh(); });

KG_OP(abs).input("x", {"rows", "cols"}).output("out", {"rows", "cols"}).flops("rows * cols");
KG_REFERENCE(abs, [](const Tensor& x) { return x.abs(); });

KG_OP(add)
    .input("a", {"rows", "cols"})
    .input("b", {"rows", "cols"})
    .output("out", {"rows", "cols"})
    .flops("rows * cols");
KG_REFERENCE(add, [](const Tensor& a, const Tensor& b) { return a.add(b); });

KG_OP(mul)
    .input("a", {"rows", "cols"})
    .input("b", {"rows", "cols"})
    .output("out", {"rows", "cols"})
    .flops("rows * cols");
KG_REFERENCE(mul, [](const Tensor& a, const Tensor& b) { return a.mul(b); });

KG_OP(add_relu)
    .input("a", {"rows", "cols"})
    .input("b", {"rows", "cols"})
    .output("out", {"rows", "cols"})
    .flops("2 * rows * cols");
KG_REFERENCE(add_relu, [](const Tensor& a, const Tensor& b) { return a.add(b).relu(); });

KG_OP(silu_mul)
    .input("gate", {"rows", "cols"})
    .input("up", {"rows", "cols"})
    .output("out", {"rows", "cols"})
    .flops("5 * rows * cols");
KG_REFERENCE(silu_mul, [](const Tensor& gate, const Tensor& up) { return at::silu(gate).mul(up); });

KG_OP(softmax).input("x", {"rows", "cols"}).output("out", {"rows", "cols"}).flops("5 * rows * cols");
KG_REFERENCE(softmax, [](const Tensor& x) { return x.softmax(-1); });

KG_OP(row_sum).input("x", {"rows", "cols"}).output("out", {"rows"}).flops("rows * cols");
KG_REFERENCE(row_sum, [](const Tensor& x) { return x.sum(-1); });

KG_OP(rms_norm)
    .input("x", {"rows", "cols"})
    .input("weight", {"cols"})
    .scalar("eps", 1e-6)
    .output("out", {"rows", "cols"})
    .flops("4 * rows * cols");
KG_REFERENCE(rms_norm,
             [](const Tensor& x, const Tensor& weight, double eps) { return at::rms_norm(x, x.size(1), weight, eps); });

KG_OP(add_rms_norm)
    .input("x", {"rows", "cols"})
    .input("residual", {"rows", "cols"})
    .input("weight", {"cols"})
    .scalar("eps", 1e-6)
    .output("out", {"rows", "cols"})
    .output("sum", {"rows", "cols"})
    .flops("5 * rows * cols");
KG_REFERENCE(add_rms_norm, [](const Tensor& x, const Tensor& residual, const Tensor& weight, double eps) {
  const Tensor sum = x.add(residual);
  return std::tuple{at::rms_norm(sum, x.size(1), weight, eps), sum};
});

KG_OP(layer_norm)
    .input("x", {"rows", "cols"})
    .input("weight", {"cols"})
    .input("bias", {"cols"})
    .scalar("eps", 1e-5)
    .output("out", {"rows", "cols"})
    .flops("7 * rows * cols");
KG_REFERENCE(layer_norm, [](const Tensor& x, const Tensor& weight, const Tensor& bias, double eps) {
  return at::layer_norm(x, x.size(1), weight, bias, eps);
});
