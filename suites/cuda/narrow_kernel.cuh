#pragma once
// The kernel for rows of up to `max_narrow_cols` columns, which are too short to divide among threads. Each thread
// processes one row, or one batch: the smallest number of rows whose elements form whole packs.

#include "../narrow_row.h"
#include "row_job.cuh"

#include <type_traits>

namespace suites::cuda {

inline constexpr int narrow_block_size = 128;
inline constexpr int max_narrow_cols = 8;

template <typename T, int Cols>
inline constexpr int rows_per_batch = full_width<T> / std::gcd(Cols, full_width<T>);

/// `Count` elements of a matrix, copied to registers so that global memory is accessed only in whole packs.
template <typename T, int Count>
struct Batch {
  __device__ T* get_argument(std::int64_t start) { return pack.values + start; }

  T* address;
  Pack<std::remove_const_t<T>, Count> pack;
};

/// Loads the batch if `matrix` is an input. For an output it only records the address.
template <int Count, typename T>
__device__ Batch<T, Count> load_batch(Matrix<T> matrix, std::int64_t batch_index) {
  Batch<T, Count> batch{.address = matrix.get_argument(batch_index * Count)};
  if constexpr (std::is_const_v<T>) {
    batch.pack = cast_to_pack<std::remove_const_t<T>, Count>(load_bits<Count>(batch.address, 0));
  }
  return batch;
}

/// Stores the batch if it belongs to an output. Strided stores are slow, so a warp first transposes its packs through
/// shared memory, after which adjacent lanes store adjacent packs.
template <typename T, int Count>
__device__ void store_batch(const Batch<T, Count>& batch) {
  constexpr int width = full_width<T>, pack_count = Count / width;
  if constexpr (std::is_const_v<T>) {
    return;
  } else if constexpr (pack_count <= 1) {
    store_pack(batch.address, 0, batch.pack);
  } else {
    __shared__ Pack<T, Count> batches[narrow_block_size];
    const unsigned lane = threadIdx.x % warp_size;
    batches[threadIdx.x] = batch.pack;
    __syncwarp();
    const T* warp_values = batches[threadIdx.x - lane].values;
#pragma unroll
    for (int i = 0; i < pack_count; ++i) {
      const unsigned pack = i * warp_size + lane;
      store_pack(batch.address - lane * Count, pack, load_pack<width>(warp_values, pack));
    }
    __syncwarp();
  }
}

// Vectors and scalars are the same for every batch, and are not copied.
template <int Count, typename Operand>
__device__ Operand load_batch(Operand operand, std::int64_t /*batch_index*/) {
  return operand;
}

template <typename Operand>
__device__ void store_batch(const Operand& /*operand*/) {}

template <typename T, int Cols, typename Formula, typename... Batches>
__device__ void run_batch(Formula formula, Batches... batches) {
#pragma unroll
  for (int row = 0; row < rows_per_batch<T, Cols>; ++row) run_narrow_row<Cols>(formula, row, batches...);
  (store_batch(batches), ...);
}

/// The first `batch_count` threads process one batch each, and the others one of the remaining rows each.
template <int Cols, typename Formula, typename T, typename... Operands>
__global__ void __launch_bounds__(narrow_block_size)
    process_narrow_rows(Formula formula, std::int64_t rows, std::int64_t batch_count, Matrix<T> out, Matrix<const T> in,
                        Operands... operands) {
  constexpr int batch_rows = rows_per_batch<T, Cols>, batch_elements = batch_rows * Cols;
  const std::int64_t thread = std::int64_t{blockIdx.x} * narrow_block_size + threadIdx.x;
  if (thread < batch_count) {
    run_batch<T, Cols>(formula, load_batch<(ReducesToScalar<Formula> ? batch_rows : batch_elements)>(out, thread),
                       load_batch<batch_elements>(in, thread), load_batch<batch_elements>(operands, thread)...);
  } else if (const std::int64_t row = batch_count * batch_rows + (thread - batch_count); row < rows) {
    run_narrow_row<Cols>(formula, row, out, in, operands...);
  }
}

/// Recurses down to `Cols == job.cols`. `use_batches` requires every matrix to be aligned to `pack_bytes`.
template <int Cols = max_narrow_cols, typename Formula, typename T, typename... Operands>
void launch_narrow_rows(bool use_batches, const RowJob<Formula, T>& job, Operands... operands) {
  if constexpr (Cols > 1) {
    if (job.cols < Cols) return launch_narrow_rows<Cols - 1>(use_batches, job, operands...);
  }
  constexpr int batch_rows = rows_per_batch<T, Cols>;
  // `store_batch` needs whole warps.
  const std::int64_t batch_count = use_batches ? job.rows / (batch_rows * warp_size) * warp_size : 0;
  const std::int64_t thread_count = batch_count + (job.rows - batch_count * batch_rows);
  const auto block_count = static_cast<unsigned>(divide_rounding_up(thread_count, narrow_block_size));
  process_narrow_rows<Cols><<<block_count, narrow_block_size, 0, job.stream>>>(
      job.formula, job.rows, batch_count, Matrix<T>{job.out}, Matrix<const T>{job.in}, operands...);
}

}  // namespace suites::cuda
