#include "faults.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <numbers>
#include <numeric>
#include <stdexcept>
#include <thread>

namespace corpus {
namespace {

using Index = std::int64_t;
using Row = std::span<const float>;

void multiply_add_range(kg::Call& call, Index first, Index last) {
  const auto *a = call.in<float>("a"), *b = call.in<float>("b");
  auto* out = call.out<float>("out");
  for (Index i = first; i < last; ++i) out[i] = std::fma(a[i], b[i], a[i]);
}

void multiply_add(kg::Call& call) { multiply_add_range(call, 0, call.axis("n")); }

void add_workspace_to_output(kg::Call& call, bool clear) {
  auto* scratch = static_cast<float*>(call.workspace());
  if (clear) std::fill_n(scratch, call.axis("n"), 0.0F);
  multiply_add(call);
  std::transform(scratch, scratch + call.axis("n"), call.out<float>("out"), call.out<float>("out"), std::plus());
}

void request_float_workspace(kg::Call& call) { call.request_workspace(call.axis("n") * sizeof(float)); }

void use_input_as_scratch(kg::Call& call) {
  multiply_add(call);
  std::fill_n(get_mutable_input(call, "b"), call.axis("n"), 0.0F);
}

KG_KERNEL(fault, right_fma, multiply_add);
KG_KERNEL(fault, right_two_threads, [](kg::Call& call) {
  const std::jthread other([&] { multiply_add_range(call, 0, call.axis("n") / 2); });
  multiply_add_range(call, call.axis("n") / 2, call.axis("n"));
});
KG_KERNEL(fault, right_clears_workspace, [](kg::Call& call) {
  add_workspace_to_output(call, true);
}).setup(request_float_workspace);
KG_KERNEL(fault, right_declares_its_scratch, use_input_as_scratch).clobbers("b");
KG_KERNEL(fault, wrong_trusts_workspace, [](kg::Call& call) {
  add_workspace_to_output(call, false);
}).setup(request_float_workspace);
KG_KERNEL(fault, wrong_writes_nothing, [](kg::Call&) {});
KG_KERNEL(fault, wrong_skips_the_tail, [](kg::Call& call) { multiply_add_range(call, 0, call.axis("n") / 8 * 8); });
KG_KERNEL(fault, wrong_overwrites_input, use_input_as_scratch);
KG_KERNEL(fault, wrong_writes_past_the_end, [](kg::Call& call) {
  multiply_add(call);
  call.out<float>("out")[call.axis("n")] = 0;
});
KG_KERNEL(fault, wrong_writes_before_the_start, [](kg::Call& call) { multiply_add_range(call, -1, call.axis("n")); });
KG_KERNEL(fault, wrong_rounds_up_to_a_vector,
          [](kg::Call& call) { multiply_add_range(call, 0, (call.axis("n") + 7) / 8 * 8); });
KG_KERNEL(fault, wrong_reads_past_the_end, [](kg::Call& call) {
  multiply_add(call);
  call.out<float>("out")[0] += call.in<float>("a")[call.axis("n")];
});
KG_KERNEL(fault, wrong_cached_by_pointer, memoize_by_address(multiply_add));
KG_KERNEL(fault, wrong_now_and_then, run_on_selected_calls(multiply_add, [](int call) { return call % 3 != 2; }));
KG_KERNEL(fault, wrong_throws, [](kg::Call&) { throw std::out_of_range("block 9 of 8"); });

KG_KERNEL(timed, right_works, multiply_add);
KG_KERNEL(timed, wrong_lazy, run_on_selected_calls(multiply_add, [](int call) { return call < 100; }));

KG_KERNEL(fatal, wrong_segfaults, [](kg::Call&) { (void)std::raise(SIGSEGV); });
KG_KERNEL(fatal, wrong_exits_with_success, [](kg::Call&) { std::exit(0); });
KG_KERNEL(fatal, wrong_hangs, [](kg::Call&) { std::this_thread::sleep_for(std::chrono::hours(1)); });
KG_KERNEL(fatal, right_runs_afterwards, multiply_add);

KG_KERNEL(sweep, crashes_every_tenth, [](kg::Call& call) {
  if (is_tenth_case(call)) (void)std::raise(SIGSEGV);
  multiply_add(call);
});

auto make_elementwise_kernel(float (*function)(float)) {
  return [function](kg::Call& call) {
    std::transform(call.in<float>("x"), call.in<float>("x") + call.axis("n"), call.out<float>("out"), function);
  };
}

KG_KERNEL(gelu, right_erfc,
          make_elementwise_kernel([](float x) { return 0.5F * x * std::erfc(-x / std::numbers::sqrt2_v<float>); }));
KG_KERNEL(gelu, wrong_tanh_form, make_elementwise_kernel([](float x) {
            return 0.5F * x * (1 + std::tanh(0.7978846F * (x + 0.044715F * x * x * x)));
          }));

/// Calls `function(row, its outputs)`.
template <typename Function>
auto make_row_kernel(Function function) {
  return [function](kg::Call& call) {
    const Index rows = call.axis("rows"), cols = call.axis("cols");
    for (Index row = 0; row < rows; ++row) {
      function(Row(call.in<float>("x") + row * cols, cols), call.out<float>("out") + row * (call.numel("out") / rows));
    }
  };
}

float sum_sequentially(Row row) { return std::accumulate(row.begin(), row.end(), 0.0F); }

float sum_pairwise(Row row) {
  if (row.size() <= 8) return sum_sequentially(row);
  return sum_pairwise(row.first(row.size() / 2)) + sum_pairwise(row.subspan(row.size() / 2));
}

float round_to_bfloat16(float value) {
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x8000U) & 0xffff0000U);
}

KG_KERNEL(row_sum, right_sequential, make_row_kernel([](Row row, float* out) { *out = sum_sequentially(row); }));
KG_KERNEL(row_sum, right_pairwise, make_row_kernel([](Row row, float* out) { *out = sum_pairwise(row); }));
KG_KERNEL(row_sum, right_in_double, make_row_kernel([](Row row, float* out) {
            *out = static_cast<float>(std::accumulate(row.begin(), row.end(), 0.0));
          }));
KG_KERNEL(row_sum, wrong_drops_the_last,
          make_row_kernel([](Row row, float* out) { *out = sum_pairwise(row.first(row.size() - 1)); }));
KG_KERNEL(row_sum, wrong_adds_to_the_output, make_row_kernel([](Row row, float* out) { *out += sum_pairwise(row); }));
KG_KERNEL(row_sum, wrong_16_bit_accumulator, make_row_kernel([](Row row, float* out) {
            *out = std::accumulate(row.begin(), row.end(), 0.0F,
                                   [](float sum, float x) { return round_to_bfloat16(sum + x); });
          }));

void compute_shifted_softmax(Row row, float* out, float shift) {
  std::ranges::transform(row, out, [=](float x) { return std::exp(x - shift); });
  const float scale = 1 / sum_pairwise(Row(out, row.size()));
  std::transform(out, out + row.size(), out, [=](float x) { return x * scale; });
}

KG_KERNEL(softmax, right_three_passes,
          make_row_kernel([](Row row, float* out) { compute_shifted_softmax(row, out, std::ranges::max(row)); }));

auto make_online_softmax(float initial_peak) {
  return make_row_kernel([initial_peak](Row row, float* out) {
    float peak = initial_peak, total = 0;
    for (const float x : row) {
      const float new_peak = std::max(peak, x);
      total = total * std::exp(peak - new_peak) + std::exp(x - new_peak);
      peak = new_peak;
    }
    std::ranges::transform(row, out, [=](float x) { return std::exp(x - peak) / total; });
  });
}

KG_KERNEL(softmax, right_online, make_online_softmax(std::numeric_limits<float>::lowest()));
KG_KERNEL(softmax, right_declares_finite_inputs, make_online_softmax(-INFINITY)).assumes(kg::Assumption::finite_inputs);
KG_KERNEL(softmax, wrong_on_masked_prefix, make_online_softmax(-INFINITY));
KG_KERNEL(softmax, wrong_maximum_starts_at_zero, make_online_softmax(0));
KG_KERNEL(softmax, wrong_no_maximum,
          make_row_kernel([](Row row, float* out) { compute_shifted_softmax(row, out, 0); }));
KG_KERNEL(softmax, wrong_first_as_maximum,
          make_row_kernel([](Row row, float* out) { compute_shifted_softmax(row, out, row[0]); }));

void compute_matmul(kg::Call& call, Index step) {
  const Index m = call.axis("m"), n = call.axis("n"), k = call.axis("k");
  const auto *a = call.in<float>("a"), *b = call.in<float>("b");
  auto* out = call.out<float>("out");
  std::fill_n(out, m * n, 0.0F);
  for (Index row = 0; row < m; ++row) {
    for (Index i = 0; i < k / step * step; ++i) {
      for (Index column = 0; column < n; ++column) out[row * n + column] += a[row * k + i] * b[i * n + column];
    }
  }
}

KG_KERNEL(matmul, right_loops, [](kg::Call& call) { compute_matmul(call, 1); });
KG_KERNEL(matmul, wrong_whole_tiles_only, [](kg::Call& call) { compute_matmul(call, 16); });

}  // namespace
}  // namespace corpus
