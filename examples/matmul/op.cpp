// A float32 matrix product, made faster step by step. docs/tutorial.md goes through it.

#include <kernelgate/kernelgate.h>

KG_OP(matmul).input("a", {"m", "k"}).input("b", {"k", "n"}).output("c", {"m", "n"}).flops("2 * m * n * k");

KG_REFERENCE(matmul, [](const at::Tensor& a, const at::Tensor& b) { return a.mm(b); });
