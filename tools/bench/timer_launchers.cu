#include "timer_launchers.h"

#include <cuda/ptx>

namespace {

constexpr int threads = 256;

unsigned count_blocks(std::int64_t count) { return (count + threads - 1) / threads; }

__device__ std::int64_t get_thread_index() { return std::int64_t{blockIdx.x} * threads + threadIdx.x; }

__global__ void add_elements(const float* a, const float* b, float* out, std::int64_t count) {
  if (const std::int64_t i = get_thread_index(); i < count) out[i] = a[i] + b[i];
}

__global__ void copy_packs(const float4* x, float4* out, std::int64_t count) {
  if (const std::int64_t i = get_thread_index(); i < count) out[i] = x[i];
}

__global__ void read_with_bank_conflicts(const float* x, float* out) {
  constexpr int banks = 32;
  __shared__ volatile float tile[banks][banks];
  const float value = x[get_thread_index()];
  for (int i = threadIdx.x; i < banks * banks; i += threads) tile[i / banks][i % banks] = value;
  __syncthreads();
  float sum = 0;
  for (int column = 0; column < banks; ++column) sum += tile[threadIdx.x % banks][column];
  out[get_thread_index()] = sum;
}

// The timer starts first, so that the copy is part of the spin.
__global__ void spin_for_duration(const float* x, float* out, std::uint64_t nanoseconds) {
  const std::uint64_t start = cuda::ptx::get_sreg_globaltimer();
  *out = *x;
  while (cuda::ptx::get_sreg_globaltimer() - start < nanoseconds) {
  }
}

}  // namespace

void launch_add(CUstream_st* stream, const float* a, const float* b, float* out, std::int64_t count) {
  add_elements<<<count_blocks(count), threads, 0, stream>>>(a, b, out, count);
}

void launch_copy(CUstream_st* stream, const float* x, float* out, std::int64_t count) {
  copy_packs<<<count_blocks(count / 4), threads, 0, stream>>>(reinterpret_cast<const float4*>(x),
                                                              reinterpret_cast<float4*>(out), count / 4);
}

void launch_conflicts(CUstream_st* stream, const float* x, float* out, std::int64_t count) {
  read_with_bank_conflicts<<<count_blocks(count), threads, 0, stream>>>(x, out);
}

void launch_spin(CUstream_st* stream, const float* x, float* out, std::int64_t nanoseconds) {
  spin_for_duration<<<1, 1, 0, stream>>>(x, out, nanoseconds);
}
