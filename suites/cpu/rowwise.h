#pragma once
// Makes a kernel for KG_KERNEL from a row formula. Each thread processes whole rows, unless the rows are wide and fewer
// than the threads.

#include "../operand_getters.h"
#include "elementwise.h"
#include "narrow_rows.h"

#include <numeric>
#include <tuple>
#include <vector>

namespace suites::cpu {

/// Makes each pass over a row on the thread that runs the formula.
template <typename Isa>
struct SerialPass {
  static void map_row(std::int64_t cols, auto... arguments) { map_range(Isa{}, 0, cols, arguments...); }
  static float reduce_row(std::int64_t cols, auto... arguments) { return reduce_range(Isa{}, 0, cols, arguments...); }
};

/// Divides each pass over a row among all threads.
struct ParallelPass {
  static void map_row(std::int64_t cols, auto function, auto... tensors) {
    run_elementwise(function, cols, tensors...);
  }

  template <typename Operation>
  static float reduce_row(std::int64_t cols, Operation operation, auto... arguments) {
    std::vector<float> partials(at::get_num_threads(), Operation::identity);
    run_in_parallel(cols, 1, [&](auto isa, std::int64_t begin, std::int64_t end) {
      partials[at::get_thread_num()] = reduce_range(isa, begin, end, operation, arguments...);
    });
    return std::accumulate(partials.begin(), partials.end(), Operation::identity, operation);
  }
};

/// The row interface of formulas.h. `map` and `combine` are lazy: they only compose `transform`. Each `reduce` or
/// `store` reads `sources` again, usually from the cache, and applies `transform` to their elements.
template <typename Pass, typename T, typename Transform = Identity, std::size_t SourceCount = 1>
struct Row {
  [[nodiscard]] std::int64_t get_column_count() const { return length; }

  template <typename Operation, typename Function = Identity>
  [[nodiscard]] float reduce(Operation operation, Function function = {}) const {
    const auto apply_composition = map(function).transform;
    return std::apply([&](auto... in) { return Pass::reduce_row(length, operation, apply_composition, in...); },
                      sources);
  }

  template <typename Function>
  [[nodiscard]] auto map(Function function) const {
    const auto apply_composition = [function, transform = transform](auto... x) { return function(transform(x...)); };
    return Row<Pass, T, decltype(apply_composition), SourceCount>{length, out, sources, apply_composition};
  }

  template <typename Function>
  [[nodiscard]] auto combine(Function function, const T* operand) const {
    const auto apply_composition = [function, transform = transform](float y, auto... x) {
      return function(transform(x...), y);
    };
    const auto all_sources = std::apply([operand](auto... in) { return std::array{operand, in...}; }, sources);
    return Row<Pass, T, decltype(apply_composition), SourceCount + 1>{length, out, all_sources, apply_composition};
  }

  void store() const { write_values(out); }

  [[nodiscard]] Row store_copy(T* destination) const {
    write_values(destination);
    // Recomputing the row is faster than loading the values that were just stored.
    return *this;
  }

  void write_values(T* destination) const {
    std::apply([&](auto... in) { Pass::map_row(length, transform, destination, in...); }, sources);
  }

  std::int64_t length;
  T* out;
  std::array<const T*, SourceCount> sources;
  Transform transform{};
};

/// The hardware prefetcher does not follow repeated passes over short rows. A prefetch past the tensor's end is
/// harmless.
template <typename T>
void prefetch_short_rows(const T* row, std::int64_t cols) {
  constexpr std::int64_t line_elements = 64 / sizeof(T), max_cols = 32 * line_elements, distance = 64 * line_elements;
  if (cols > max_cols) return;
  for (std::int64_t col = 0; col < cols; col += line_elements) __builtin_prefetch(row + distance + col, 0, 2);
}

template <typename Formula, typename T, typename... Operands>
void run_rowwise(Formula formula, std::int64_t rows, std::int64_t cols, T* out, const T* in, Operands... operands) {
  const auto run_rows = [=]<typename Pass>(Pass, std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      const std::int64_t start = row * cols;
      prefetch_short_rows(in + start, cols);
      if constexpr (ReducesToScalar<Formula>) {
        out[row] = formula(Row<Pass, T>{cols, nullptr, {in + start}}, operands.get_argument(start)...);
      } else {
        formula(Row<Pass, T>{cols, out + start, {in + start}}, operands.get_argument(start)...);
      }
    }
  };
  if (rows < at::get_num_threads() && cols >= 2 * min_elements_per_thread) return run_rows(ParallelPass{}, 0, rows);
  constexpr std::int64_t min_elements_per_row = 16;
  run_in_parallel(
      rows, std::max(cols, min_elements_per_row), [=]<typename Isa>(Isa isa, std::int64_t begin, std::int64_t end) {
        run_rows(SerialPass<Isa>{}, run_narrow_rows(isa, begin, end, formula, cols, out, in, operands...), end);
      });
}

/// Returns a kernel that runs `formula` on each row of the tensor `input_name` and writes "out".
template <typename Formula, typename... Getters>
auto rowwise(Formula formula, const char* input_name, Getters... get_operand) {
  return kg::typed<float, Float16, BFloat16>([=]<typename T>(kg::Call& call) {
    run_rowwise(formula, call.axis("rows"), call.axis("cols"), call.out<T>("out"), call.in<T>(input_name),
                get_operand(call, T{})...);
  });
}

}  // namespace suites::cpu
