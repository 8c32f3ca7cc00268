#pragma once
// Reductions across the threads that share a row.

#include "pack.cuh"

namespace suites::cuda {

inline constexpr int max_group_size = 1024;

/// The `Lanes` of a group that is a whole thread block, whose size is chosen at launch.
inline constexpr int whole_block = 0;

/// The result of a reduction: a float, or a struct of floats with at most `max_reduction_bytes`.
template <typename Operation>
using ReductionValue = std::remove_const_t<decltype(Operation::identity)>;

inline constexpr int max_reduction_bytes = 12;

/// Returns a copy, because device code cannot refer to a constexpr struct in host memory.
template <typename Operation>
__device__ ReductionValue<Operation> get_identity(Operation /*operation*/) {
  constexpr ReductionValue<Operation> identity = Operation::identity;
  return identity;
}

/// A butterfly reduction over `Lanes` adjacent lanes of a warp. Every lane receives the result.
template <int Lanes, typename Operation>
__device__ ReductionValue<Operation> reduce_lanes(Operation operation, ReductionValue<Operation> value) {
#pragma unroll
  for (int lane_mask = Lanes / 2; lane_mask > 0; lane_mask /= 2) {
    auto fields = cast_to_pack<float, sizeof(value) / sizeof(float)>(value);
#pragma unroll
    for (float& field : fields.values) field = __shfl_xor_sync(~0U, field, lane_mask);
    ReductionValue<Operation> other;
    memcpy(&other, &fields, sizeof(other));
    value = operation(value, other);
  }
  return value;
}

/// The threads that share a row, each of which runs the formula. `Lanes` is a power of two up to `warp_size`, or
/// `whole_block`.
template <int Lanes>
class ThreadGroup {
 public:
  __device__ static int get_size() { return Lanes == whole_block ? static_cast<int>(blockDim.x) : Lanes; }

  /// Reduces `value` over the group. Every thread receives the result.
  template <typename Operation>
  __device__ ReductionValue<Operation> reduce_threads(Operation operation, ReductionValue<Operation> value) {
    if constexpr (Lanes != whole_block) {
      return reduce_lanes<Lanes>(operation, value);
    } else {
      // Double buffering lets a warp start the next reduction while others read this one, without a second barrier.
      __shared__ ReductionValue<Operation> buffers[2][warp_size];
      auto* warp_results = buffers[reduction_count_++ % 2];
      const unsigned lane = threadIdx.x % warp_size;
      value = reduce_lanes<warp_size>(operation, value);
      if (lane == 0) warp_results[threadIdx.x / warp_size] = value;
      __syncthreads();
      value = lane * warp_size < blockDim.x ? warp_results[lane] : get_identity(operation);
      return reduce_lanes<warp_size>(operation, value);
    }
  }

 private:
  int reduction_count_ = 0;
};

}  // namespace suites::cuda
