#pragma once
// The row interface of formulas.h for a row of any length. `map` and `combine` are lazy: they only compose functions.
// Each `reduce` or `store` reads the row from global memory again and applies the composed function.

#include "moments.cuh"
#include "row_span.cuh"
#include "thread_group.cuh"

namespace suites::cuda {

/// The part of a StreamedRow that `map` and `combine` do not change.
template <typename T, typename Span>
struct RowContext {
  Span span;
  ThreadGroup<whole_block>* group;
  T* out;
  const T* in;
};

/// `Transform` takes an input element, then one element of each operand that was combined so far, the latest first.
/// `OperandIndex` is the sequence 0, 1, ... of those operands.
template <typename T, int Width, typename Transform = Identity, int... OperandIndex>
class StreamedRow {
 public:
  using Span = RowSpan<T, Width, (Width > 1), std::int64_t>;
  static constexpr int lanes = whole_block;
  static constexpr bool is_latency_bound = false;

  template <typename... Operands>
  __device__ StreamedRow(const Span& span, ThreadGroup<whole_block>* group, T* out, const T* in,
                         Operands... /*not_preloaded*/)
      : context_{span, group, out, in} {}

  template <typename... Pointers>
  __device__ StreamedRow(const RowContext<T, Span>& context, Transform transform, Pointers... operands)
      : context_(context), transform_(transform), operands_{operands...} {}

  __device__ std::int64_t get_column_count() const { return context_.span.cols; }

  template <typename Operation, typename Function = Identity>
  __device__ ReductionValue<Operation> reduce(Operation operation, Function function = {}) const {
    auto result = get_identity(operation);
    if (context_.span.has_edge_element) result = reduce_pack(operation, function, Pack<float, 1>{load_edge_value()});
    visit_packs<float>([&](std::int64_t pack, const Pack<float, Width>& values) {
      const auto merged = operation(result, reduce_pack(operation, function, values));
      result = pack < context_.span.pack_count ? merged : result;
    });
    return context_.group->reduce_threads(operation, result);
  }

  __device__ friend Moments moments_of(const StreamedRow& row) { return compute_moments_in_one_pass(row); }

  template <typename Function>
  __device__ auto map(Function function) const {
    const auto apply_composition = [function, transform = transform_](auto... x) { return function(transform(x...)); };
    return StreamedRow<T, Width, decltype(apply_composition), OperandIndex...>(context_, apply_composition,
                                                                               operands_[OperandIndex]...);
  }

  template <typename Function>
  __device__ auto combine(Function function, const T* operand) const {
    const auto apply_composition = [function, transform = transform_](float x, float y, auto... earlier) {
      return function(transform(x, earlier...), y);
    };
    return StreamedRow<T, Width, decltype(apply_composition), 0, (OperandIndex + 1)...>(
        context_, apply_composition, operand, operands_[OperandIndex]...);
  }

  __device__ void store() const { store_copy(context_.out); }

  __device__ StreamedRow<T, Width> store_copy(T* destination) const {
    const Span& span = context_.span;
    visit_packs<T>([&](std::int64_t pack, const Pack<T, Width>& values) {
      if (pack < span.pack_count) span.store_output(destination, pack, values);
    });
    if (span.has_edge_element) destination[span.edge_col] = static_cast<T>(load_edge_value());
    return rebind_input(destination);
  }

  /// Returns a row that reads `copy`, which `store_copy` wrote. Each thread uses only the elements that it wrote
  /// itself, so no barrier is needed.
  __device__ StreamedRow<T, Width> rebind_input(const T* copy) const {
    return {context_.span, context_.group, context_.out, copy};
  }

 private:
  /// Calls `visitor(pack index, transformed pack)` for this thread's packs. It loads a batch of packs before it visits
  /// any, so that the loads overlap. In the last batch the index may be out of range, which `visitor` must check.
  template <typename Out, typename Visitor>
  __device__ void visit_packs(Visitor visitor) const {
    constexpr int batch_size = sizeof...(OperandIndex) == 0 ? 4 : 2;
    const Span& span = context_.span;
    for (std::int64_t first = threadIdx.x; first < span.pack_count; first += batch_size * blockDim.x) {
      Pack<Out, Width> values[batch_size];
#pragma unroll
      for (int i = 0; i < batch_size; ++i) {
        const std::int64_t unclamped = first + i * blockDim.x, pack = unclamped < span.pack_count ? unclamped : first;
        values[i] = map_packs<Out>(
            transform_, cast_to_pack<T, Width>(span.load_input(context_.in, pack)),
            span.unpack_operand(operands_[OperandIndex], span.load_operand(operands_[OperandIndex], pack))...);
      }
#pragma unroll
      for (int i = 0; i < batch_size; ++i) visitor(first + i * blockDim.x, values[i]);
    }
  }

  __device__ float load_edge_value() const {
    const std::int64_t col = context_.span.edge_col;
    return transform_(math::convert_to_float(context_.in[col]),
                      math::convert_to_float(operands_[OperandIndex][col])...);
  }

  RowContext<T, Span> context_;
  Transform transform_;
  const T* operands_[sizeof...(OperandIndex) + 1];  // + 1, because an array cannot have size 0.
};

}  // namespace suites::cuda
