#pragma once
// Makes a kernel for KG_KERNEL from an elementwise formula. Each thread processes one range of elements.

#include "loops.h"

#include <kernelgate/kernel.h>

namespace suites::cpu {

template <typename Formula, typename T, typename... In>
void run_elementwise(Formula formula, std::int64_t count, T* out, const In*... in) {
  run_in_parallel(count, 1, [=](auto isa, std::int64_t begin, std::int64_t end) {
    map_range(isa, begin, end, formula, out, in...);
  });
}

/// Returns a kernel that writes `formula` of the tensors `input_names` to "out".
template <typename Formula, typename... Names>
auto elementwise(Formula formula, Names... input_names) {
  return kg::typed<float, Float16, BFloat16>([=]<typename T>(kg::Call& call) {
    run_elementwise(formula, call.numel("out"), call.out<T>("out"), call.in<T>(input_names)...);
  });
}

}  // namespace suites::cpu
