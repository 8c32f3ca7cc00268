#pragma once

#include "pack.cuh"

namespace suites::cuda {

/// Divides a row into packs of `Width` elements.
///
/// Without `HasEdges`, the row starts at a pack boundary and consists of whole packs. With it, the row may have any
/// alignment and length, and the elements outside its aligned packs are its edges:
///
///     | head: Width to 2 * Width - 1 | pack 0 | ... | pack_count - 1 | tail: Width to 2 * Width - 1 |
///
/// Thread i handles edge element i, so the group needs `4 * Width` threads or more. Every output must have the same
/// misalignment as the input.
template <typename T, int Width, bool HasEdges, typename IndexType>
struct RowSpan {
  using Index = IndexType;
  static constexpr bool has_edges = HasEdges;

  __device__ explicit RowSpan(const T* row, Index cols) : cols(cols), pack_count(count_packs(cols)) {
    if constexpr (HasEdges) {
      // The extra `Width` elements in the head and in the tail keep `load_operand` within the operand's bounds.
      head_size = Width + static_cast<int>((pack_bytes - get_misalignment(row)) % pack_bytes / sizeof(T));
      pack_count = cols < head_size + Width ? 0 : count_packs(cols - head_size - Width);
      const auto thread = static_cast<int>(threadIdx.x);
      has_edge_element = thread < cols - pack_count * Width;
      edge_col = has_edge_element ? thread + (thread < head_size ? 0 : pack_count * Width) : 0;
    }
  }

  __device__ PackBits<T, Width> load_input(const T* row, Index pack) const {
    return load_bits<Width>(row + head_size, pack);
  }

  /// An operand's elements at the columns of one pack. With `HasEdges`, the operand may be aligned differently from the
  /// input, so this holds the two aligned packs that contain them.
  using OperandBits = PackBits<T, HasEdges ? 2 * Width : Width>;

  __device__ OperandBits load_operand(const T* operand, Index pack) const {
    const int shift = HasEdges ? get_misalignment(operand + head_size) / sizeof(T) : 0;
    return load_bits<HasEdges ? 2 * Width : Width>(operand + (head_size - shift) + pack * Width, 0);
  }

  __device__ Pack<T, Width> unpack_operand(const T* operand, const OperandBits& bits) const {
    if constexpr (HasEdges) {
      return extract_pack<T>(bits, get_misalignment(operand + head_size));
    } else {
      return cast_to_pack<T, Width>(bits);
    }
  }

  __device__ void store_output(T* row, Index pack, const Pack<T, Width>& values) const {
    store_pack(row + head_size, pack, values);
  }

  Index cols, pack_count;
  Index edge_col = 0;  ///< The column of this thread's edge element, or 0 without `has_edge_element`.
  int head_size = 0;   ///< The number of elements before pack 0.
  bool has_edge_element = false;

 private:
  /// An unsigned division by `Width` is a single shift.
  __device__ static Index count_packs(Index element_count) {
    return static_cast<std::make_unsigned_t<Index>>(element_count) / Width;
  }
};

}  // namespace suites::cuda
