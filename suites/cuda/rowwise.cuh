#pragma once
// Makes a kernel for KG_KERNEL from a row formula. row_layouts.cuh chooses how threads divide the rows.

#include "../operand_getters.h"
#include "row_layouts.cuh"

#include <kernelgate/kernel.h>

namespace suites::cuda {

/// The `.setup` of a row kernel. Requests the workspace for the partial results of split rows.
template <typename Formula>
void reserve_partials(kg::Call& call) {
  call.request_workspace(Formula::reductions * partial_bytes_per_reduction);
}

/// Returns a kernel that runs `formula` on each row of the tensor `input_name` and writes "out". It splits rows among
/// blocks only if its `.setup` is `reserve_partials`.
template <typename Formula, typename... Getters>
auto rowwise(Formula formula, const char* input_name, Getters... get_operand) {
  return kg::typed<float, __half, __nv_bfloat16>([=]<typename T>(kg::Call& call) {
    const RowJob<Formula, T> job{.formula = formula,
                                 .rows = call.axis("rows"),
                                 .cols = call.axis("cols"),
                                 .out = call.out<T>("out"),
                                 .in = call.in<T>(input_name),
                                 .partials = static_cast<char*>(call.workspace()),
                                 .stream = call.stream()};
    if (job.rows > 0 && (job.cols > 0 || ReducesToScalar<Formula>)) launch_rowwise(job, get_operand(call, T{})...);
  });
}

}  // namespace suites::cuda
