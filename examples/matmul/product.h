#pragma once

#include <kernelgate/kernel.h>

/// The sizes and matrices of one call, all row-major: c = a b.
struct MatmulArguments {
  explicit MatmulArguments(const kg::Call& call)
      : m(call.axis("m")),
        n(call.axis("n")),
        k(call.axis("k")),
        a(call.in<float>("a")),
        b(call.in<float>("b")),
        c(call.out<float>("c")) {}

  std::int64_t m, n, k;
  const float* a;
  const float* b;
  float* c;
};
