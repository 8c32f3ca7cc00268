#pragma once
// Makes a kernel for KG_KERNEL from an elementwise formula. Each thread processes one or two packs of each tensor.

#include "pack.cuh"

#include <kernelgate/kernel.h>

namespace suites::cuda {

inline constexpr int elementwise_block_size = 256;

template <int Width, bool TwoPacksPerThread, typename Formula, typename T, typename... In>
__global__ void __launch_bounds__(elementwise_block_size)
    map_elements(Formula formula, std::int64_t count, std::int64_t pack_count, T* __restrict__ out,
                 const In* __restrict__... in) {
  const auto compute_pack = [&](std::int64_t pack) { return map_packs<T>(formula, load_pack<Width>(in, pack)...); };
  const std::int64_t first =
      std::int64_t{blockIdx.x} * (TwoPacksPerThread ? 2 : 1) * elementwise_block_size + threadIdx.x;
  if (const std::int64_t second = first + elementwise_block_size; TwoPacksPerThread && second < pack_count) {
    const Pack<T, Width> results[] = {compute_pack(first), compute_pack(second)};
    store_pack(out, first, results[0]);
    store_pack(out, second, results[1]);
  } else if (first < pack_count) {
    store_pack(out, first, compute_pack(first));
  } else if (const std::int64_t i = pack_count * Width + threadIdx.x;
             Width > 1 && blockIdx.x == gridDim.x - 1 && i < count) {
    // The last `count % Width` elements have a separate block, so that no thread waits for memory twice.
    store_pack(out, i, map_packs<T>(formula, load_pack<1>(in, i)...));
  }
}

template <int Width, bool TwoPacksPerThread = false, typename Formula, typename T, typename... In>
void launch_packs(cudaStream_t stream, Formula formula, std::int64_t count, T* out, const In*... in) {
  constexpr int packs_per_block = (TwoPacksPerThread ? 2 : 1) * elementwise_block_size;
  const std::int64_t pack_count = count / Width;
  const auto block_count =
      static_cast<unsigned>(divide_rounding_up(pack_count, packs_per_block) + (count % Width != 0));
  map_elements<Width, TwoPacksPerThread>
      <<<block_count, elementwise_block_size, 0, stream>>>(formula, count, pack_count, out, in...);
}

template <typename Formula, typename T, typename... In>
void launch_elementwise(cudaStream_t stream, Formula formula, std::int64_t count, T* out, const In*... in) {
  constexpr int width = full_width<T>;
  if (count == 0) return;
  // If the GPU can run one thread per element, packs only increase each thread's latency.
  if (count <= saturating_thread_count || (get_misalignment(out) | ... | get_misalignment(in)) != 0) {
    return launch_packs<1>(stream, formula, count, out, in...);
  }
  // With one input of medium size, two packs per thread put more loads in flight early.
  if constexpr (sizeof...(In) == 1) {
    const std::int64_t wave_count = count / width / saturating_thread_count;
    if (wave_count >= 1 && wave_count < 10) return launch_packs<width, true>(stream, formula, count, out, in...);
  }
  launch_packs<width>(stream, formula, count, out, in...);
}

/// Returns a kernel that writes `formula` of the tensors `input_names` to "out".
template <typename Formula, typename... Names>
auto elementwise(Formula formula, Names... input_names) {
  return kg::typed<float, __half, __nv_bfloat16>([=]<typename T>(kg::Call& call) {
    launch_elementwise(call.stream(), formula, call.numel("out"), call.out<T>("out"), call.in<T>(input_names)...);
  });
}

}  // namespace suites::cuda
