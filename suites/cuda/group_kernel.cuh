#pragma once
// The kernel that assigns one thread group to each row. `Row` is a RegisterRow or a StreamedRow.

#include "register_row.cuh"
#include "row_job.cuh"
#include "streamed_row.cuh"

namespace suites::cuda {

/// The block size when a group is at most one warp. Such a block processes several rows.
inline constexpr int multi_row_block_size = 256;

/// Each thread prefetches one 128-byte cache line.
template <typename T>
__device__ void prefetch_row(const T* row, std::int64_t cols) {
  constexpr int line_elements = 128 / sizeof(T);
  if (const int col = threadIdx.x * line_elements; col < cols) prefetch_to_l2(row + col);
}

// A formula reads its operands only after a reduction, so they are prefetched into the L2 cache.
template <typename T>
__device__ void prefetch_operand(Matrix<const T> matrix, std::int64_t start, std::int64_t cols) {
  prefetch_row(matrix.get_argument(start), cols);
}

/// All rows use the same vector, so only the first row prefetches it.
template <typename T>
__device__ void prefetch_operand(Vector<T> vector, std::int64_t start, std::int64_t cols) {
  if (start == 0) prefetch_row(vector.get_argument(start), cols);
}

template <typename Operand>
__device__ void prefetch_operand(Operand /*scalar_or_output*/, std::int64_t /*start*/, std::int64_t /*cols*/) {}

/// By default (0) the compiler limits a latency-bound layout to 32 registers, and one with edges then spills.
template <typename Row>
inline constexpr int min_blocks_per_multiprocessor = Row::is_latency_bound && Row::Span::has_edges ? 1 : 0;

template <typename Row, typename Formula, typename T, typename... Operands>
__global__ void __launch_bounds__(max_group_size, min_blocks_per_multiprocessor<Row>)
    process_rows(Formula formula, std::int64_t rows, typename Row::Span::Index cols, int prefetch_distance,
                 T* __restrict__ out, const T* __restrict__ in, Operands... operands) {
  std::int64_t row = blockIdx.x;
  if constexpr (Row::lanes != whole_block) {
    row = row * (multi_row_block_size / Row::lanes) + threadIdx.y;
    if (row >= rows) return;
  }
  const std::int64_t start = row * cols;
  if constexpr (!Row::is_latency_bound) {
    (prefetch_operand(operands, start, cols), ...);
    if (prefetch_distance > 0 && row + prefetch_distance < rows) {
      prefetch_row(in + (row + prefetch_distance) * cols, cols);
    }
  }
  ThreadGroup<Row::lanes> group;
  const typename Row::Span span(in + start, cols);
  if constexpr (ReducesToScalar<Formula>) {
    const float result =
        formula(Row(span, &group, out, in + start, operands.get_argument(start)...), operands.get_argument(start)...);
    if (threadIdx.x == 0) out[row] = static_cast<T>(result);
  } else {
    formula(Row(span, &group, out + start, in + start, operands.get_argument(start)...),
            operands.get_argument(start)...);
  }
}

/// How many rows ahead each group prefetches, or 0 for no prefetch. With wide rows, too few groups are resident on a
/// multiprocessor to overlap one's loads with another's arithmetic. Prefetching does not help if the L2 cache must also
/// hold a second input matrix, or if a row exceeds 112 KiB.
template <typename T, typename... Operands>
int compute_prefetch_distance(std::int64_t cols) {
  constexpr bool has_second_matrix = (std::is_same_v<Operands, Matrix<const T>> || ...);
  const std::int64_t row_bytes = cols * sizeof(T);
  if (cols < 4096 || row_bytes > (112 << 10) || has_second_matrix) return 0;
  return static_cast<int>((2 << 20) / row_bytes);
}

template <typename Row, typename Formula, typename T, typename... Operands>
void launch_groups(unsigned group_size, const RowJob<Formula, T>& job, Operands... operands) {
  const dim3 block(group_size, Row::lanes == whole_block ? 1 : multi_row_block_size / group_size);
  const auto block_count = static_cast<unsigned>(divide_rounding_up(job.rows, block.y));
  process_rows<Row><<<block_count, block, 0, job.stream>>>(job.formula, job.rows, job.cols,
                                                           compute_prefetch_distance<T, Operands...>(job.cols), job.out,
                                                           job.in, operands...);
}

}  // namespace suites::cuda
