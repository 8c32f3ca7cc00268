// An op that updates an input in place, with a scalar input. axpy.cu has the GPU kernel, with a tuning parameter.
//
//   build/bin/example_axpy examples/axpy.yaml

#include <kernelgate/kernelgate.h>

// `y` is compared like an output, and is restored before every call, outside the timed region.
KG_OP(axpy)
    .scalar("alpha", 2.0)
    .input("x", {"n"})
    .input("y", {"n"})
    .in_place()
    .flops("2 * n")
    .bytes("3 * n * itemsize");

KG_REFERENCE(axpy, [](double alpha, const at::Tensor& x, at::Tensor& y) { y.add_(x, alpha); });

KG_KERNEL(axpy, loop,
          [](kg::Call& call) {
            const std::int64_t n = call.axis("n");
            const auto alpha = call.scalar<float>("alpha");
            const auto* x = call.in<float>("x");
            auto* y = call.out<float>("y");
            for (std::int64_t i = 0; i < n; ++i) y[i] += alpha * x[i];
          })
    .on(kg::cpu)
    .dtypes({kg::float32});
