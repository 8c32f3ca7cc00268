#include "harness/device/device_check.h"
#include "harness/gate/passes.h"

#include <cuda_runtime.h>
#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>

#include <algorithm>

namespace kg::rule {
namespace {

constexpr int warp_size = 32;
constexpr int block_size = 256;
constexpr int warps_per_block = block_size / warp_size;
constexpr int max_block_count = 4096;

/// The number of blocks that can be resident at once, or fewer if they suffice for `thread_count` threads.
template <typename Kernel>
int compute_block_count(Kernel kernel, std::int64_t thread_count) {
  int device = 0, sm_count = 0, blocks_per_sm = 0;
  check_device(cudaGetDevice(&device));
  check_device(cudaDeviceGetAttribute(&sm_count, cudaDevAttrMultiProcessorCount, device));
  check_device(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_per_sm, kernel, block_size, 0));
  return static_cast<int>(std::min<std::int64_t>(
      {(thread_count + block_size - 1) / block_size, sm_count * blocks_per_sm, max_block_count}));
}

template <typename T>
struct Merge {
  __device__ T operator()(T left, const T& right) const {
    left += right;
    return left;
  }
};

/// Assigns each tile to `lane_count` adjacent threads. `lane_count` must be a power of two.
template <typename Visitor>
__device__ void visit_assigned_tiles(const Tiling& tiling, int lane_count, Visitor visitor) {
  const std::int64_t tile_count = tiling.get_tile_count();
  const unsigned stride = gridDim.x * block_size / lane_count;
  for (std::int64_t i = (blockIdx.x * block_size + threadIdx.x) / lane_count; i < tile_count; i += stride) visitor(i);
}

template <typename Stored>
__global__ void __launch_bounds__(block_size) summarize_tiles(SummaryPass pass) {
  using Reduce = cub::WarpReduce<ReferenceSummary>;
  __shared__ typename Reduce::TempStorage scratch[warps_per_block];
  const int lane = threadIdx.x % warp_size;
  const Stored* __restrict__ references = static_cast<const Stored*>(pass.reference);
  const double* __restrict__ truths = pass.truth;
  ComputeType<Stored>* __restrict__ narrow = static_cast<ComputeType<Stored>*>(pass.narrow_truth);
  visit_assigned_tiles(pass.tiling, warp_size, [&](std::int64_t index) {
    const Tiling::Tile tile = pass.tiling.get_tile(index);
    ReferenceSummary summary;
#pragma unroll 4
    for (std::int64_t i = tile.begin + lane; i < tile.begin + tile.size; i += warp_size) {
      const double reference = decode_value(references[i]);
      const double truth = select_truth(reference, truths != nullptr ? truths[i] : reference);
      if (narrow != nullptr) narrow[i] = static_cast<ComputeType<Stored>>(truth);
      summary += summarize_element(reference, truth, pass.format);
    }
    summary = Reduce(scratch[threadIdx.x / warp_size]).Reduce(summary, Merge<ReferenceSummary>{});
    if (lane == 0) pass.tiles[index] = summary;
  });
}

template <typename T>
struct alignas(4 * sizeof(T) > 16 ? 16 : 4 * sizeof(T)) Vector4 {
  T values[4];
};

template <typename T>
__device__ bool is_aligned(const T* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer) % alignof(Vector4<T>) == 0;
}

constexpr int loads_in_flight = 4;

/// Compares this lane's vectors. Returns false, and leaves `errors` invalid, if an element is not ordinary.
template <typename Stored, typename Real>
__device__ bool compare_vectors(const Vector4<Stored>* candidates, const Vector4<Real>* truths, int vector_count,
                                int lane_count, const Bound<Real>& bound, RowErrors<Real>& errors) {
  bool are_all_ordinary = true;
  for (int first = threadIdx.x & (lane_count - 1); first < vector_count; first += loads_in_flight * lane_count) {
    Vector4<Stored> candidate[loads_in_flight] = {};
    Vector4<Real> truth[loads_in_flight] = {};
#pragma unroll
    for (int k = 0; k < loads_in_flight; ++k) {
      if (first + k * lane_count < vector_count) {
        candidate[k] = candidates[first + k * lane_count];
        truth[k] = truths[first + k * lane_count];
      }
    }
#pragma unroll
    for (int k = 0; k < loads_in_flight * 4; ++k) {
      const Real value = decode_value(candidate[k / 4].values[k % 4]);
      are_all_ordinary &= is_ordinary(value, truth[k / 4].values[k % 4], bound.mask_threshold);
      errors.add_error(ElementError<Real>(value, truth[k / 4].values[k % 4], bound));
    }
  }
  return are_all_ordinary;
}

template <typename Stored>
__global__ void __launch_bounds__(block_size, sizeof(Stored) == 8 ? 2 : 3)
    compare_tiles(ComparePass pass, int lane_count, ErrorStatistics* block_totals) {
  using Real = ComputeType<Stored>;
  using Reduce = cub::BlockReduce<ErrorStatistics, block_size>;
  __shared__ typename Reduce::TempStorage scratch;
  const int lane = threadIdx.x & (lane_count - 1);
  Bound<Real> bound(pass.format);
  ErrorStatistics total;
  visit_assigned_tiles(pass.tiling, lane_count, [&](std::int64_t index) {
    const Tiling::Tile tile = pass.tiling.get_tile(index);
    const Stored* candidates = static_cast<const Stored*>(pass.candidate) + tile.begin;
    const Stored* references = static_cast<const Stored*>(pass.reference) + tile.begin;
    const Real* truths = static_cast<const Real*>(pass.narrow_truth) + tile.begin;
    bound.set_row(static_cast<const RowBound<Real>*>(pass.row_bounds)[tile.row]);
    RowErrors<Real> errors;
    const auto compare_element = [&](int i) {
      const auto flags = errors.add_element(decode_value(candidates[i]), truths[i], bound,
                                            [&] { return decode_value(references[i]); });
      if (pass.flags != nullptr) pass.flags[tile.begin + i] = flags;
    };
    const int vector_count = pass.flags == nullptr && is_aligned(candidates) && is_aligned(truths) ? tile.size / 4 : 0;
    if (!compare_vectors(reinterpret_cast<const Vector4<Stored>*>(candidates),
                         reinterpret_cast<const Vector4<Real>*>(truths), vector_count, lane_count, bound, errors)) {
      errors = {};
#pragma unroll 1
      for (int i = 4 * lane; i < 4 * vector_count; i += i % 4 == 3 ? 4 * lane_count - 3 : 1) compare_element(i);
    }
#pragma unroll 1
    for (int i = 4 * vector_count + lane; i < tile.size; i += lane_count) compare_element(i);
    total += errors.make_statistics(bound);
  });
  total = Reduce(scratch).Reduce(total, Merge<ErrorStatistics>{});
  if (threadIdx.x == 0) block_totals[blockIdx.x] = total;
}

}  // namespace

void summarize_on_gpu(const SummaryPass& pass, cudaStream_t stream) {
  if (pass.tiling.get_tile_count() == 0) return;
  visit_stored_type(pass.dtype, [&]<typename Stored>(Stored) {
    const int block_count = compute_block_count(summarize_tiles<Stored>, pass.tiling.get_tile_count() * warp_size);
    summarize_tiles<Stored><<<block_count, block_size, 0, stream>>>(pass);
  });
  check_device(cudaGetLastError());
}

ErrorStatistics compare_on_gpu(const ComparePass& pass, cudaStream_t stream) {
  ErrorStatistics total;
  if (pass.tiling.get_tile_count() == 0) return total;
  // Short rows get fewer lanes, so that each lane still has `loads_in_flight` loads to issue.
  const auto max_lane_count = std::clamp<std::int64_t>(pass.tiling.column_count / (4 * loads_in_flight), 2, warp_size);
  const int lane_count = static_cast<int>(std::bit_floor(static_cast<unsigned>(max_lane_count)));
  static ErrorStatistics* const block_totals = allocate_mapped_array<ErrorStatistics>(max_block_count);
  const int block_count = visit_stored_type(pass.dtype, [&]<typename Stored>(Stored) {
    const int count = compute_block_count(compare_tiles<Stored>, pass.tiling.get_tile_count() * lane_count);
    compare_tiles<Stored><<<count, block_size, 0, stream>>>(pass, lane_count, block_totals);
    return count;
  });
  synchronize_stream(stream);
  for (int i = 0; i < block_count; ++i) total += block_totals[i];
  return total;
}

}  // namespace kg::rule
