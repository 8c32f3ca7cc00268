#pragma once
// The kernel for wide rows that are too few to occupy the GPU. Each row is split into chunks, one per block. Blocks
// cannot synchronize with each other, so the formula runs in one launch per stage: stage i computes the partial results
// of reduction i, and the last stage stores the output.

#include "row_job.cuh"
#include "streamed_row.cuh"

namespace suites::cuda {

inline constexpr int split_block_size = 256;
inline constexpr int max_split_blocks = 2048;
inline constexpr int partial_bytes_per_reduction = max_split_blocks * max_reduction_bytes;

/// The state that all SplitRow values of one block share.
struct SplitState {
  char* partials;  ///< Indexed by reduction, then row, then chunk.
  int row_offset, chunk_count, chunk_index;
  int stage = 0;  ///< The number of reductions that the formula has called. Constant propagation eliminates it.
  ThreadGroup<whole_block> group;
};

/// The row interface of formulas.h for one chunk in launch `Stage`. Reductions of earlier stages are completed from
/// their partial results, and the operations of later stages are skipped.
template <int Stage, typename Chunk>
class SplitRow {
 public:
  __device__ SplitRow(const Chunk& chunk, std::int64_t cols, SplitState* state)
      : chunk_(chunk), cols_(cols), state_(state) {}

  __device__ std::int64_t get_column_count() const { return cols_; }

  template <typename Operation, typename Function = Identity>
  __device__ ReductionValue<Operation> reduce(Operation operation, Function function = {}) const {
    SplitState& state = *state_;
    auto* partials =
        reinterpret_cast<ReductionValue<Operation>*>(state.partials + state.stage * partial_bytes_per_reduction) +
        state.row_offset;
    auto result = get_identity(operation);
    if (is_current_stage()) {
      const auto partial = chunk_.reduce(operation, function);
      if (threadIdx.x == 0) partials[state.chunk_index] = partial;
    } else if (state.stage < Stage) {
#pragma unroll 4
      for (int chunk = static_cast<int>(threadIdx.x); chunk < state.chunk_count; chunk += split_block_size) {
        result = operation(result, partials[chunk]);
      }
      result = state.group.reduce_threads(operation, result);
    }
    ++state.stage;
    return result;
  }

  __device__ friend Moments moments_of(const SplitRow& row) { return compute_moments_in_one_pass(row); }

  template <typename Function>
  __device__ auto map(Function function) const {
    return replace_chunk(chunk_.map(function));
  }

  template <typename Function, typename T>
  __device__ auto combine(Function function, const T* operand) const {
    return replace_chunk(chunk_.combine(function, operand));
  }

  __device__ void store() const {
    if (is_current_stage()) chunk_.store();
  }

  template <typename T>
  __device__ auto store_copy(T* destination) const {
    if (is_current_stage()) chunk_.store_copy(destination);
    return replace_chunk(chunk_.rebind_input(destination));
  }

 private:
  __device__ bool is_current_stage() const { return state_->stage == Stage; }

  template <typename NewChunk>
  __device__ SplitRow<Stage, NewChunk> replace_chunk(const NewChunk& chunk) const {
    return {chunk, cols_, state_};
  }

  Chunk chunk_;
  std::int64_t cols_;
  SplitState* state_;
};

template <int Stage, typename Formula, typename T, typename... Operands>
__global__ void __launch_bounds__(split_block_size)
    process_row_chunks(Formula formula, char* partials, int chunk_count, std::int64_t cols, std::int64_t chunk_cols,
                       T* __restrict__ out, const T* __restrict__ in, Operands... operands) {
  // Odd stages reverse the block order, so that they start with the data that the previous stage left in the L2 cache.
  const auto row = static_cast<int>(Stage % 2 == 0 ? blockIdx.y : gridDim.y - 1 - blockIdx.y);
  const auto chunk = static_cast<int>(Stage % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  SplitState state{
      .partials = partials, .row_offset = row * chunk_count, .chunk_count = chunk_count, .chunk_index = chunk};
  const std::int64_t start = row * cols, col = chunk * chunk_cols;

  using Chunk = StreamedRow<T, full_width<T>>;
  const typename Chunk::Span span(in + start + col, min(chunk_cols, cols - col));
  const SplitRow<Stage, Chunk> split_row(Chunk(span, &state.group, out + start + col, in + start + col), cols, &state);
  if constexpr (ReducesToScalar<Formula>) {
    const float result = formula(split_row, operands.get_argument(start, col)...);
    if (Stage == Formula::reductions && threadIdx.x == 0) out[row] = static_cast<T>(result);
  } else {
    formula(split_row, operands.get_argument(start, col)...);
  }
}

/// Launches `Stage` and all later stages.
template <int Stage = 0, typename Formula, typename T, typename... Operands>
void launch_split_rows(const RowJob<Formula, T>& job, Operands... operands) {
  constexpr int chunk_alignment = 2 * split_block_size * full_width<T>;
  // Every block reads all partial results of its row, so more than one wave of blocks pays only for a large tensor.
  const int max_blocks = job.rows * job.cols > (11 << 20) ? max_split_blocks : 512;
  const std::int64_t chunk_cols =
      divide_rounding_up(job.cols, max_blocks / job.rows * chunk_alignment) * chunk_alignment;
  const auto chunk_count = static_cast<int>(divide_rounding_up(job.cols, chunk_cols));
  constexpr bool reads_only_partials = ReducesToScalar<Formula> && Stage == Formula::reductions;
  const dim3 grid(reads_only_partials ? 1 : chunk_count, job.rows);
  process_row_chunks<Stage><<<grid, split_block_size, 0, job.stream>>>(job.formula, job.partials, chunk_count, job.cols,
                                                                       chunk_cols, job.out, job.in, operands...);
  if constexpr (Stage < Formula::reductions) launch_split_rows<Stage + 1>(job, operands...);
}

}  // namespace suites::cuda
