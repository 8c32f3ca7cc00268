// Steps 3 and 4: the vendor's kernels, in float32 and on the tensor cores in TF32.

#include "product.h"

#include <cublasLt.h>

#include <bit>
#include <stdexcept>

namespace {

void check_status(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasLtGetStatusString(status));
}

cublasLtHandle_t get_handle() {
  static cublasLtHandle_t handle = nullptr;
  if (handle == nullptr) check_status(cublasLtCreate(&handle));
  return handle;
}

/// cuBLASLt is column-major, where the same memory reads as the transposes: cᵀ = bᵀ aᵀ.
struct Plan {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t a{}, b{}, c{};
  cublasLtMatmulHeuristicResult_t best{};
};

template <typename Value>
void set_preference(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute,
                    Value value) {
  check_status(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value));
}

/// The alignment of `matrix` in bytes, capped at cuBLASLt's default of 256.
std::uint32_t get_alignment(const float* matrix) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(matrix) | 256U);
}

/// Choosing an algorithm takes longer than a small product, so it is a `.setup`, which is not timed.
template <cublasComputeType_t compute>
Plan make_plan(kg::Call& call) {
  const MatmulArguments p(call);
  Plan plan;
  check_status(cublasLtMatmulDescInit(&plan.operation, compute, CUDA_R_32F));
  check_status(cublasLtMatrixLayoutInit(&plan.a, CUDA_R_32F, p.k, p.m, p.k));
  check_status(cublasLtMatrixLayoutInit(&plan.b, CUDA_R_32F, p.n, p.k, p.n));
  check_status(cublasLtMatrixLayoutInit(&plan.c, CUDA_R_32F, p.n, p.m, p.n));

  cublasLtMatmulPreferenceOpaque_t preference{};
  check_status(cublasLtMatmulPreferenceInit(&preference));
  set_preference(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{32} << 20U);
  set_preference(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, get_alignment(p.b));
  set_preference(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, get_alignment(p.a));
  set_preference(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, get_alignment(p.c));
  set_preference(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, get_alignment(p.c));
  int algorithm_count = 0;
  check_status(cublasLtMatmulAlgoGetHeuristic(get_handle(), &plan.operation, &plan.b, &plan.a, &plan.c, &plan.c,
                                              &preference, 1, &plan.best, &algorithm_count));
  if (algorithm_count == 0) throw std::runtime_error("cuBLASLt has no algorithm for this product");
  call.request_workspace(plan.best.workspaceSize);
  return plan;
}

void multiply_matrices(kg::Call& call) {
  const MatmulArguments p(call);
  auto& plan = call.state<Plan>();
  const float one = 1, zero = 0;
  check_status(cublasLtMatmul(get_handle(), &plan.operation, &one, p.b, &plan.b, p.a, &plan.a, &zero, p.c, &plan.c, p.c,
                              &plan.c, &plan.best.algo, call.workspace(), call.workspace_bytes(), call.stream()));
}

bool is_not_empty(const kg::Call& call) { return call.axis("m") > 0 && call.axis("n") > 0 && call.axis("k") > 0; }

}  // namespace

KG_KERNEL(matmul, cublaslt, multiply_matrices)
    .on(kg::cuda)
    .dtypes({kg::float32})
    .supports(is_not_empty, "needs sizes above 0")
    .setup(make_plan<CUBLAS_COMPUTE_32F>);

KG_KERNEL(matmul, cublaslt_tf32, multiply_matrices)
    .on(kg::cuda)
    .dtypes({kg::float32})
    .supports(is_not_empty, "needs sizes above 0")
    .setup(make_plan<CUBLAS_COMPUTE_32F_FAST_TF32>)
    .needs("sm_80")
    .precision(kg::Precision::tf32);
