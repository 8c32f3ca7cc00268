#pragma once
// The math functions that formulas call, for the GPU. A 16-bit kernel with one input becomes compute-bound above about
// 25 instructions per element. The `_fast` functions are hardware approximations, with a relative error of about 1e-6.

#include "../polynomials.h"

#include <cuda_bf16.h>

namespace suites::math {

template <typename T>
__device__ float convert_to_float(T value) {
  return static_cast<float>(value);
}

/// CUDA's own conversion uses this instruction only from compute_90 on. Using it for every target makes the sm_90 code
/// the same whether it is compiled from compute_80 or from compute_90 PTX.
__device__ inline float convert_to_float(__nv_bfloat16 value) {
  float result;
  asm("{ cvt.f32.bf16 %0, %1;}\n" : "=f"(result) : "h"(__bfloat16_as_ushort(value)));
  return result;
}

__device__ inline float max(float a, float b) { return fmaxf(a, b); }
__device__ inline float tanh(float x) { return tanhf(x); }
__device__ inline float rsqrt(float x) { return rsqrtf(x); }
__device__ inline float compute_exp_fast(float x) { return __expf(x); }
__device__ inline float divide_fast(float dividend, float divisor) { return __fdividef(dividend, divisor); }

/// 1 + erf(x) with an absolute error below 3e-7, in half the instructions of `1 + erff(x)`.
__device__ inline float compute_one_plus_erf(float x) {
  float erfc;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(erfc) : "f"(approximate_log2_erfc(fabsf(x))));
  return x < 0 ? erfc : 2 - erfc;
}

}  // namespace suites::math
