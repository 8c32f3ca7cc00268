// The ops of both native suites. A kernel's name starts with its label, `right_` or `wrong_`.
#include <kernelgate/kernelgate.h>

#include <ATen/ops/gelu.h>

namespace {

using Tensor = const at::Tensor&;

at::Tensor multiply_add(Tensor a, Tensor b) { return a.mul(b).add(a); }

// One function under several names, so that a config can choose which kernels run.
#define MULTIPLY_ADD_OP(op)                                           \
  KG_OP(op).input("a", {"n"}).input("b", {"n"}).output("out", {"n"}); \
  KG_REFERENCE(op, multiply_add)

MULTIPLY_ADD_OP(fault);
MULTIPLY_ADD_OP(timed);
MULTIPLY_ADD_OP(fatal);
MULTIPLY_ADD_OP(sweep);
MULTIPLY_ADD_OP(overrun);

KG_OP(negate).input("x", {"n"}).output("out", {"n"});
KG_REFERENCE(negate, [](Tensor x) { return x.neg(); });

KG_OP(gelu).input("x", {"n"}).output("out", {"n"});
KG_REFERENCE(gelu, [](Tensor x) { return at::gelu(x); });

KG_OP(row_sum).input("x", {"rows", "cols"}).output("out", {"rows"});
KG_REFERENCE(row_sum, [](Tensor x) { return x.sum(-1); });

KG_OP(softmax).input("x", {"rows", "cols"}).output("out", {"rows", "cols"});
KG_REFERENCE(softmax, [](Tensor x) { return x.softmax(-1); });

KG_OP(matmul).input("a", {"m", "k"}).input("b", {"k", "n"}).output("out", {"m", "n"});
KG_REFERENCE(matmul, [](Tensor a, Tensor b) { return a.matmul(b); });

}  // namespace
