#include <kernelgate/kernelgate.h>

// The op declares the inputs and outputs. The config sets `n` and the dtype.
KG_OP(add_relu).input("a", {"n"}).input("b", {"n"}).output("out", {"n"}).flops("2 * n");

// The reference computes the expected result, and is the baseline for speedups.
KG_REFERENCE(add_relu, [](const at::Tensor& a, const at::Tensor& b) { return a.add(b).relu(); });

// A kernel on tensors runs on any device. kernel.cu has a CUDA kernel on raw pointers.
KG_KERNEL(add_relu, one_allocation, [](const at::Tensor& a, const at::Tensor& b) { return a.add(b).relu_(); });
