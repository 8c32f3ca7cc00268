#pragma once
// The timer benchmarks' kernels. The C interface lets the C++ suite and Python time the same code.

#include <cstdint>

struct CUstream_st;

extern "C" {
void launch_add(CUstream_st* stream, const float* a, const float* b, float* out, std::int64_t count);
/// `count` must be a multiple of four.
void launch_copy(CUstream_st* stream, const float* x, float* out, std::int64_t count);
/// All lanes of a warp read the same shared memory bank, 32 times. `count` must be a multiple of 256.
void launch_conflicts(CUstream_st* stream, const float* x, float* out, std::int64_t count);
/// One thread copies one value, and spins by the GPU's own timer until `nanoseconds` have passed.
void launch_spin(CUstream_st* stream, const float* x, float* out, std::int64_t nanoseconds);
}
