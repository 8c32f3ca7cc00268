#pragma once
// Chooses how threads divide the rows of a tensor, from its shape and alignment, and launches that kernel. The
// thresholds were measured on an H100.

#include "group_kernel.cuh"
#include "narrow_kernel.cuh"
#include "split_kernel.cuh"

#include <bit>

namespace suites::cuda {

/// As float32, this many packs take 32 registers: half of what each thread of the largest group may use.
template <typename T>
inline constexpr int max_slot_count = 32 / full_width<T>;

/// Launches the smallest group of `Lanes` to `warp_size` threads whose slots hold a row.
template <typename T, int Width, int SlotCount, int Lanes>
void launch_sub_warp_groups(const auto& job, auto... operands) {
  if constexpr (Lanes < warp_size) {
    if (job.cols > Lanes * SlotCount * Width) {
      return launch_sub_warp_groups<T, Width, SlotCount, 2 * Lanes>(job, operands...);
    }
  }
  launch_groups<RegisterRow<T, Width, SlotCount, Lanes>>(Lanes, job, operands...);
}

/// Launches one warp per row.
template <typename T, int SlotCount, bool HasEdges>
void launch_warp_groups(const auto& job, auto... operands) {
  launch_groups<RegisterRow<T, full_width<T>, SlotCount, warp_size, HasEdges>>(warp_size, job, operands...);
}

/// The smallest block of whole warps that holds `pack_count` packs in `slot_count` slots per thread.
constexpr std::int64_t compute_block_size(std::int64_t pack_count, int slot_count) {
  return divide_rounding_up(pack_count, slot_count * warp_size) * warp_size;
}

/// Launches one block per row.
template <typename T, int SlotCount, bool HasEdges>
void launch_block_groups(std::int64_t pack_count, const auto& job, auto... operands) {
  using Row = RegisterRow<T, full_width<T>, SlotCount, whole_block, HasEdges>;
  launch_groups<Row>(compute_block_size(pack_count, SlotCount), job, operands...);
}

/// For rows of `pack_count` full packs. Requires `pack_count <= max_slot_count<T> * max_group_size`.
template <typename T, bool HasEdges>
void launch_packed_rows(std::int64_t pack_count, const auto& job, auto... operands) {
  constexpr int width = full_width<T>;
  if (pack_count <= warp_size) {
    if constexpr (!HasEdges) return launch_sub_warp_groups<T, width, 1, 16 / width>(job, operands...);
    // A float32 row with edges and so few packs normally goes to `launch_unpacked_rows`.
    if constexpr (HasEdges && width > 4) return launch_warp_groups<T, 1, true>(job, operands...);
  }
  if (pack_count <= 2 * warp_size) return launch_warp_groups<T, 2, HasEdges>(job, operands...);

  // Two slots give a lower latency per row than four, but fewer resident rows, so they suit small tensors only.
  const std::int64_t two_slot_threads = compute_block_size(pack_count, 2);
  const std::int64_t max_two_slot_total = (two_slot_threads <= 256 ? 4 : 1) * saturating_thread_count;
  if (two_slot_threads <= max_group_size && job.rows * two_slot_threads <= max_two_slot_total) {
    return launch_block_groups<T, 2, HasEdges>(pack_count, job, operands...);
  }
  // Blocks of a single warp would finish faster than the GPU can schedule them.
  if (pack_count <= 4 * warp_size) return launch_warp_groups<T, 4, HasEdges>(job, operands...);
  if (pack_count <= 4 * max_group_size) return launch_block_groups<T, 4, HasEdges>(pack_count, job, operands...);
  launch_block_groups<T, max_slot_count<T>, HasEdges>(pack_count, job, operands...);
}

/// For short rows that are not whole aligned packs. Each slot holds one element, so there are no edges. Choosing
/// between 4 and 6 slots leaves at most a third of the slots empty.
template <typename T>
void launch_unpacked_rows(const auto& job, auto... operands) {
  const auto cols = static_cast<unsigned>(job.cols);
  const bool is_small_tensor = job.rows * cols <= 4 * saturating_thread_count && cols <= 4 * warp_size;
  if (is_small_tensor || 4 * cols > 3 * std::bit_ceil(cols))
    return launch_sub_warp_groups<T, 1, 4, 4>(job, operands...);
  launch_sub_warp_groups<T, 1, 6, 2>(job, operands...);
}

/// Whether the operand starts at a pack boundary. True for a scalar.
bool is_operand_aligned(auto operand) {
  if constexpr (requires { operand.data; }) {
    return get_misalignment(operand.data) == 0;
  } else {
    return true;
  }
}

/// Whether an output operand has its pack boundaries at the same columns as `in`. True for any other operand.
template <typename T, typename Operand>
bool is_output_coaligned(Operand operand, const T* in) {
  if constexpr (std::is_same_v<Operand, Matrix<T>>) {
    return get_misalignment(operand.data) == get_misalignment(in);
  } else {
    return true;
  }
}

/// Requires `job.rows > 0`.
template <typename Formula, typename T, typename... Operands>
void launch_rowwise(const RowJob<Formula, T>& job, Operands... operands) {
  constexpr int width = full_width<T>, min_unsplit_rows = 64, min_batched_rows = 1 << 16;
  const std::int64_t rows = job.rows, cols = job.cols;
  const bool is_aligned =
      get_misalignment(job.in) == 0 && get_misalignment(job.out) == 0 && (is_operand_aligned(operands) && ...);
  const bool has_edges = !is_aligned || cols % width != 0;
  const bool are_outputs_coaligned =
      (ReducesToScalar<Formula> || get_misalignment(job.out) == get_misalignment(job.in)) &&
      (is_output_coaligned(operands, job.in) && ...);

  if (cols == 0) return launch_groups<StreamedRow<T, 1>>(warp_size, job, operands...);
  if (cols <= max_narrow_cols) {
    // Batches mainly speed up the stores, of which a formula that reduces to a scalar has few.
    const bool use_batches = is_aligned && rows >= min_batched_rows && (!ReducesToScalar<Formula> || cols <= 4);
    return launch_narrow_rows(use_batches, job, operands...);
  }
  if (cols <= 6 * warp_size && has_edges) return launch_unpacked_rows<T>(job, operands...);
  if (!are_outputs_coaligned) {
    return launch_groups<StreamedRow<T, 1>>(cols < max_group_size ? warp_size : max_group_size, job, operands...);
  }

  // Vectors that exceed the L1 cache have a long latency, which a RegisterRow has too few spare registers to hide.
  constexpr int vector_count = (0 + ... + std::is_same_v<Operands, Vector<T>>);
  const bool vectors_fit_in_l1 = vector_count * cols * sizeof(T) <= (176 << 10);
  if (cols / width > max_slot_count<T> * max_group_size || !vectors_fit_in_l1) {
    if (rows < min_unsplit_rows && job.partials != nullptr) return launch_split_rows(job, operands...);
    return launch_groups<StreamedRow<T, width>>(max_group_size, job, operands...);
  }
  // The head and the tail of a row with edges each contain at least one pack's elements.
  if (has_edges) return launch_packed_rows<T, true>(cols / width - 2, job, operands...);
  launch_packed_rows<T, false>(cols / width, job, operands...);
}

}  // namespace suites::cuda
