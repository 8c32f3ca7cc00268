#pragma once
// The row interface of formulas.h for a row that fits in the registers of its thread group. The row is read from
// global memory once, converted to float32, and written once.
//
// The row's packs are assigned to the threads round-robin, so that every access is coalesced. Each thread has
// `SlotCount` slots of one pack each. With 4 threads, 2 slots and 7 packs:
//
//              thread 0   thread 1   thread 2   thread 3
//     slot 0    pack 0     pack 1     pack 2     pack 3
//     slot 1    pack 4     pack 5     pack 6     (empty)
//
// With `HasEdges`, a thread may also hold one element outside the packs (see RowSpan). All loops over slots are
// unrolled, because an array stays in registers only if every index is a constant.

#include "../formulas.h"
#include "row_span.cuh"
#include "thread_group.cuh"

namespace suites::cuda {

/// `Width` is the number of elements in a pack, and `Lanes` is the size of the group, as in ThreadGroup.
template <typename T, int Width, int SlotCount, int Lanes, bool HasEdges = false>
class RegisterRow {
 public:
  using Span = RowSpan<T, Width, HasEdges, int>;
  static constexpr int lanes = Lanes;

  /// Layouts with few elements per thread serve small tensors, whose time is mostly memory latency. They use extra
  /// registers to pay that latency once: the operands are loaded together with the row, and empty slots are computed
  /// like the others, without a branch. The other layouts are bandwidth-bound, and minimize registers.
  static constexpr bool is_latency_bound = Width == 1 || SlotCount <= 2;

  /// `operands` are the formula's arguments after the row. A latency-bound layout preloads them.
  template <typename... Operands>
  __device__ RegisterRow(const Span& span, ThreadGroup<Lanes>* group, T* out, const T* in, Operands... operands)
      : span_(span), out_(out), group_(group) {
    // Issue all loads before the first conversion, so that they are in flight at the same time.
    PackBits<T, Width> input_bits[SlotCount]{};
    visit_slots([&](int slot, int pack) { input_bits[slot] = span_.load_input(in, clamp_pack_index(slot, pack)); });
    const T edge_element = HasEdges ? in[span_.edge_col] : T{};
    if constexpr (is_latency_bound && sizeof...(operands) > 0) {
      preload_operands(operands...);
      visit_slots([&](int slot, int) {
        add_false_dependency(input_bits[0], next_operand_.bits[slot], following_operand_.bits[slot]);
      });
      if constexpr (HasEdges) {
        add_false_dependency(input_bits[0], next_operand_.edge_element, following_operand_.edge_element);
      }
    }
#pragma unroll
    for (int slot = 0; slot < SlotCount; ++slot) {
      slots_[slot] = map_packs<float>(Identity{}, cast_to_pack<T, Width>(input_bits[slot]));
    }
    edge_value_ = math::convert_to_float(edge_element);
  }

  __device__ int get_column_count() const { return span_.cols; }

  template <typename Operation, typename Function = Identity>
  __device__ float reduce(Operation operation, Function function = {}) const {
    float result = span_.has_edge_element ? function(edge_value_) : Operation::identity;
    visit_slots([&](int slot, int pack) {
      const float value = reduce_pack(operation, function, slots_[slot]);
      result = has_pack(slot, pack) ? operation(result, value) : result;
    });
    return group_->reduce_threads(operation, result);
  }

  template <typename Function>
  __device__ RegisterRow map(Function function) const {
    RegisterRow row = *this;
    visit_slots([&](int slot, int) { row.slots_[slot] = map_packs<float>(function, slots_[slot]); });
    row.edge_value_ = function(edge_value_);
    return row;
  }

  template <typename Function>
  __device__ RegisterRow combine(Function function, const T* operand) const {
    RegisterRow row = *this;
    if constexpr (is_latency_bound) {
      // The compiler removes this comparison if the formula uses its operands in the order of its parameters.
      if (next_operand_.address != operand) row.next_operand_ = load_operand<SlotCount>(operand, 0);
      row.apply_operand(function, row.next_operand_, 0);
      row.next_operand_ = following_operand_;
    } else {
      // Load two slots of the operand at a time. More would exceed the 64 registers of a thread in the largest group.
#pragma unroll
      for (int first_slot = 0; first_slot < SlotCount; first_slot += 2) {
        row.apply_operand(function, load_operand<2>(operand, first_slot), first_slot);
      }
    }
    return row;
  }

  __device__ void store() const { store_copy(out_); }

  __device__ RegisterRow store_copy(T* destination) const {
    visit_slots([&](int slot, int pack) {
      if (has_pack(slot, pack)) span_.store_output(destination, pack, map_packs<T>(Identity{}, slots_[slot]));
    });
    if (span_.has_edge_element) destination[span_.edge_col] = static_cast<T>(edge_value_);
    return *this;
  }

 private:
  /// The number of leading slots that need no bounds check. row_layouts.cuh chooses the smallest `Lanes` that holds the
  /// row, so such a row fills at least half of the slots.
  static constexpr int min_filled_slots = Lanes == whole_block || HasEdges ? 0 : SlotCount / 2;

  /// The elements of an operand that correspond to `Count` consecutive slots.
  template <int Count>
  struct OperandSlice {
    const T* address;
    typename Span::OperandBits bits[Count];
    T edge_element;  ///< Loaded only in the slice that starts at slot 0.
  };

  template <int Count>
  __device__ OperandSlice<Count> load_operand(const T* operand, int first_slot) const {
    OperandSlice<Count> slice{.address = operand};
    visit_slots<Count>(first_slot, [&](int slot, int pack) {
      slice.bits[slot - first_slot] = span_.load_operand(operand, clamp_pack_index(slot, pack));
    });
    if (HasEdges && first_slot == 0) slice.edge_element = operand[span_.edge_col];
    return slice;
  }

  /// Replaces each element x in the slots that `slice` covers by function(x, y), where y is the operand's element.
  template <typename Function, int Count>
  __device__ void apply_operand(Function function, const OperandSlice<Count>& slice, int first_slot) {
    visit_slots<Count>(first_slot, [&](int slot, int) {
      const Pack<T, Width> pack = span_.unpack_operand(slice.address, slice.bits[slot - first_slot]);
      slots_[slot] = map_packs<float>(function, slots_[slot], pack);
    });
    if (first_slot == 0) edge_value_ = function(edge_value_, math::convert_to_float(slice.edge_element));
  }

  /// Loads the first two input tensors among the arguments into `next_operand_` and `following_operand_`. The
  /// recursion visits the arguments from last to first, and each input tensor displaces the one before.
  template <typename Operand, typename... Rest>
  __device__ void preload_operands(Operand operand, Rest... rest) {
    if constexpr (sizeof...(rest) > 0) preload_operands(rest...);
    if constexpr (std::is_same_v<Operand, const T*>) {
      following_operand_ = next_operand_;
      next_operand_ = load_operand<SlotCount>(operand, 0);
    }
  }

  /// Calls `visitor(slot, pack index)` for `Count` slots. A bandwidth-bound layout skips the empty ones.
  template <int Count, typename Visitor>
  __device__ void visit_slots(int first_slot, Visitor visitor) const {
#pragma unroll
    for (int slot = first_slot; slot < first_slot + Count; ++slot) {
      const int pack = slot * ThreadGroup<Lanes>::get_size() + static_cast<int>(threadIdx.x);
      if (is_latency_bound || pack < span_.pack_count) visitor(slot, pack);
    }
  }

  template <typename Visitor>
  __device__ void visit_slots(Visitor visitor) const {
    visit_slots<SlotCount>(0, visitor);
  }

  __device__ bool has_pack(int slot, int pack) const { return slot < min_filled_slots || pack < span_.pack_count; }

  /// The pack to load into `slot`. An empty slot of a latency-bound layout loads the last pack, to stay in bounds.
  __device__ int clamp_pack_index(int slot, int pack) const {
    return !is_latency_bound || slot < min_filled_slots ? pack : min(pack, span_.pack_count - 1);
  }

  Span span_;
  T* out_;
  ThreadGroup<Lanes>* group_;
  Pack<float, Width> slots_[SlotCount];
  float edge_value_ = 0;
  /// The operands of the next two calls of `combine`. Only a latency-bound layout uses them.
  OperandSlice<is_latency_bound ? SlotCount : 1> next_operand_{}, following_operand_{};
};

}  // namespace suites::cuda
