#include "faults.h"

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cfloat>

namespace corpus {
namespace {

using Index = std::int64_t;
constexpr int threads = 256;

unsigned count_blocks(Index count) { return static_cast<unsigned>(count > 0 ? (count + threads - 1) / threads : 1); }

__device__ Index get_thread_index() { return static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x; }

__global__ void multiply_add_elements(const float* a, const float* b, float* out, Index first, Index last) {
  const Index i = first + get_thread_index();
  if (i < last) out[i] = fmaf(a[i], b[i], a[i]);
}

__global__ void add_elements(const float* from, float* to, Index n) {
  if (const Index i = get_thread_index(); i < n) to[i] += from[i];
}

__global__ void store_zero(float* address) { *address = 0; }

__global__ void wait_cycles(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) __nanosleep(1000);
}

void multiply_add_range(kg::Call& call, Index first, Index last, cudaStream_t stream) {
  multiply_add_elements<<<count_blocks(last - first), threads, 0, stream>>>(call.in<float>("a"), call.in<float>("b"),
                                                                            call.out<float>("out"), first, last);
}

void multiply_add(kg::Call& call) { multiply_add_range(call, 0, call.axis("n"), call.stream()); }

void multiply_add_and_store(kg::Call& call, float* address) {
  multiply_add(call);
  store_zero<<<1, 1, 0, call.stream()>>>(address);
}

void add_workspace_to_output(kg::Call& call, bool clear) {
  const Index n = call.axis("n");
  if (clear) cudaMemsetAsync(call.workspace(), 0, call.workspace_bytes(), call.stream());
  multiply_add(call);
  add_elements<<<count_blocks(n), threads, 0, call.stream()>>>(static_cast<float*>(call.workspace()),
                                                               call.out<float>("out"), n);
}

void request_float_workspace(kg::Call& call) { call.request_workspace(call.axis("n") * sizeof(float)); }

void run_on_side_stream(kg::Call& call, bool join) {
  static const auto side = [] {
    std::pair<cudaStream_t, cudaEvent_t> handles;
    cudaStreamCreateWithFlags(&handles.first, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&handles.second, cudaEventDisableTiming);
    return handles;
  }();
  const auto order_streams = [](cudaStream_t earlier, cudaStream_t later) {
    cudaEventRecord(side.second, earlier);
    cudaStreamWaitEvent(later, side.second);
  };
  order_streams(call.stream(), side.first);
  wait_cycles<<<1, 1, 0, side.first>>>(2'000'000);
  multiply_add_range(call, 0, call.axis("n"), side.first);
  if (join) order_streams(side.first, call.stream());
}

/// The work is short, so only a delay of the side stream shows that the caller's stream does not wait for it.
void run_on_blocking_stream(kg::Call& call, bool join) {
  static const auto side = [] {
    std::pair<cudaStream_t, cudaEvent_t> handles;
    cudaStreamCreate(&handles.first);
    cudaEventCreateWithFlags(&handles.second, cudaEventDisableTiming);
    return handles;
  }();
  cudaEventRecord(side.second, call.stream());
  cudaStreamWaitEvent(side.first, side.second);
  multiply_add_range(call, 0, call.axis("n"), side.first);
  cudaEventRecord(side.second, side.first);
  if (join) cudaStreamWaitEvent(call.stream(), side.second);
}

void run_as_graph(kg::Call& call) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamBeginCapture(call.stream(), cudaStreamCaptureModeThreadLocal);
  multiply_add(call);
  cudaStreamEndCapture(call.stream(), &graph);
  cudaGraphInstantiate(&executable, graph);
  cudaGraphLaunch(executable, call.stream());
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
}

template <bool Synchronizes>
__global__ void multiply_add_after_producer(const float* a, const float* b, float* out, Index n) {
#if __CUDA_ARCH__ >= 900
  if constexpr (Synchronizes) cudaGridDependencySynchronize();
#endif
  if (const Index i = get_thread_index(); i < n) out[i] = fmaf(a[i], b[i], a[i]);
}

template <bool Synchronizes>
void launch_as_dependent(kg::Call& call) {
  cudaLaunchAttribute attribute{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const Index n = call.axis("n");
  const cudaLaunchConfig_t config{
      .gridDim = count_blocks(n), .blockDim = threads, .stream = call.stream(), .attrs = &attribute, .numAttrs = 1};
  cudaLaunchKernelEx(&config, multiply_add_after_producer<Synchronizes>, call.in<float>("a"), call.in<float>("b"),
                     call.out<float>("out"), n);
}

void overrun_by_vector_width(kg::Call& call) {
  multiply_add_range(call, 0, (call.axis("n") + 7) / 8 * 8, call.stream());
}
void write_past_the_end(kg::Call& call) { multiply_add_and_store(call, call.out<float>("out") + call.axis("n")); }
void write_to_null(kg::Call& call) { multiply_add_and_store(call, nullptr); }
void overwrite_input(kg::Call& call) { multiply_add_and_store(call, get_mutable_input(call, "b")); }

KG_KERNEL(fault, right_fma, multiply_add);
KG_KERNEL(fault, right_joins_its_stream, [](kg::Call& call) { run_on_side_stream(call, true); });
KG_KERNEL(fault, right_clears_workspace, [](kg::Call& call) {
  add_workspace_to_output(call, true);
}).setup(request_float_workspace);
KG_KERNEL(fault, right_declares_its_scratch, overwrite_input).clobbers("b");
KG_KERNEL(fault, wrong_leaves_a_stream_working, [](kg::Call& call) { run_on_side_stream(call, false); });
KG_KERNEL(fault, right_joins_blocking_stream, [](kg::Call& call) { run_on_blocking_stream(call, true); });
KG_KERNEL(fault, wrong_leaves_blocking_stream_working, [](kg::Call& call) { run_on_blocking_stream(call, false); });
KG_KERNEL(fault, wrong_default_stream, [](kg::Call& call) { multiply_add_range(call, 0, call.axis("n"), nullptr); });
KG_KERNEL(fault, right_captures_its_stream, run_as_graph);
KG_KERNEL(fault, right_dependent_launch, launch_as_dependent<true>).needs("sm_90");
KG_KERNEL(fault, wrong_dependent_launch_reads_early, launch_as_dependent<false>).needs("sm_90");
KG_KERNEL(fault, wrong_trusts_workspace, [](kg::Call& call) {
  add_workspace_to_output(call, false);
}).setup(request_float_workspace);
KG_KERNEL(fault, wrong_writes_nothing, [](kg::Call&) {});
KG_KERNEL(fault, wrong_skips_the_tail,
          [](kg::Call& call) { multiply_add_range(call, 0, call.axis("n") / 8 * 8, call.stream()); });
KG_KERNEL(fault, wrong_overwrites_input, overwrite_input);
KG_KERNEL(fault, wrong_writes_past_the_end, write_past_the_end);
KG_KERNEL(fault, wrong_writes_before_the_start,
          [](kg::Call& call) { multiply_add_and_store(call, call.out<float>("out") - 1); });
KG_KERNEL(fault, wrong_rounds_up_to_a_vector, overrun_by_vector_width);
KG_KERNEL(fault, wrong_reads_past_the_end, [](kg::Call& call) {
  multiply_add(call);
  add_elements<<<1, 1, 0, call.stream()>>>(call.in<float>("a") + call.axis("n"), call.out<float>("out"), 1);
});
KG_KERNEL(fault, wrong_cached_by_pointer, memoize_by_address(multiply_add));
KG_KERNEL(fault, wrong_now_and_then, run_on_selected_calls(multiply_add, [](int call) { return call % 3 != 2; }));
KG_KERNEL(fault, wrong_launch_fails, [](kg::Call& call) {
  multiply_add(call);
  store_zero<<<1, 2048, 0, call.stream()>>>(call.out<float>("out"));
});

KG_KERNEL(timed, right_works, multiply_add);
KG_KERNEL(timed, wrong_lazy, run_on_selected_calls(multiply_add, [](int call) { return call < 100; }));

KG_KERNEL(fatal, wrong_illegal_address, write_to_null);
// Spins for about 20 s, which exceeds the timeout but frees the GPU even if the process is not killed.
KG_KERNEL(fatal, wrong_hangs, [](kg::Call& call) { wait_cycles<<<1, 1, 0, call.stream()>>>(40'000'000'000); });
KG_KERNEL(fatal, right_runs_afterwards, multiply_add);

KG_KERNEL(sweep, crashes_every_tenth,
          [](kg::Call& call) { is_tenth_case(call) ? write_to_null(call) : multiply_add(call); });
KG_KERNEL(overrun, wrong_writes_past_the_end, write_past_the_end);

template <typename Counter>
__global__ void negate_elements(const __half* x, __half* out, Index n) {
  const auto i = static_cast<Counter>(get_thread_index());
  if (i < n) out[i] = __hneg(x[i]);
}

template <typename Counter>
void launch_negate(kg::Call& call) {
  const Index n = call.axis("n");
  negate_elements<Counter>
      <<<count_blocks(n), threads, 0, call.stream()>>>(call.in<__half>("x"), call.out<__half>("out"), n);
}

KG_KERNEL(negate, right_64_bit_index, launch_negate<Index>).dtypes({kg::float16});
KG_KERNEL(negate, wrong_32_bit_index, launch_negate<int>).dtypes({kg::float16});

template <bool TanhForm>
__global__ void compute_gelu(const float* in, float* out, Index n) {
  const Index i = get_thread_index();
  if (i >= n) return;
  const float x = in[i];
  out[i] = TanhForm ? 0.5F * x * (1 + tanhf(0.7978846F * (x + 0.044715F * x * x * x))) : x * normcdff(x);
}

template <bool TanhForm>
void launch_gelu(kg::Call& call) {
  const Index n = call.axis("n");
  compute_gelu<TanhForm>
      <<<count_blocks(n), threads, 0, call.stream()>>>(call.in<float>("x"), call.out<float>("out"), n);
}

KG_KERNEL(gelu, right_normal_cdf, launch_gelu<false>);
KG_KERNEL(gelu, wrong_tanh_form, launch_gelu<true>);

enum class Sum : std::uint8_t { shuffles, atomics, unsynchronised, half_accumulator, whole_warps };

/// One warp a row.
template <Sum Kind>
__global__ void sum_rows(const float* x, float* out, Index cols) {
  const Index end = Kind == Sum::whole_warps ? cols / 32 * 32 : cols;
  float sum = 0;
  for (Index i = threadIdx.x; i < end; i += 32) {
    sum += x[blockIdx.x * cols + i];
    if (Kind == Sum::half_accumulator) sum = __half2float(__float2half(sum));
  }
  if constexpr (Kind == Sum::atomics) {
    atomicAdd(out + blockIdx.x, sum);
  } else if constexpr (Kind == Sum::unsynchronised) {
    out[blockIdx.x] += sum;
  } else {
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0U, sum, step);
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
  }
}

template <Sum Kind, bool Clear = true>
void launch_row_sum(kg::Call& call) {
  const auto rows = static_cast<unsigned>(call.axis("rows"));
  if (Clear) cudaMemsetAsync(call.out<float>("out"), 0, rows * sizeof(float), call.stream());
  sum_rows<Kind><<<rows, 32, 0, call.stream()>>>(call.in<float>("x"), call.out<float>("out"), call.axis("cols"));
}

KG_KERNEL(row_sum, right_shuffles, launch_row_sum<Sum::shuffles>);
KG_KERNEL(row_sum, right_atomics, launch_row_sum<Sum::atomics>);
KG_KERNEL(row_sum, wrong_output_not_cleared, launch_row_sum<Sum::atomics, false>);
KG_KERNEL(row_sum, wrong_races_on_the_output, launch_row_sum<Sum::unsynchronised>);
KG_KERNEL(row_sum, wrong_16_bit_accumulator, launch_row_sum<Sum::half_accumulator>);
KG_KERNEL(row_sum, wrong_whole_warps_only, launch_row_sum<Sum::whole_warps>);

/// One warp a row, with a running maximum and fast-math intrinsics.
template <bool Shift>
__global__ void compute_softmax(const float* x, float* out, Index cols) {
  const Index base = blockIdx.x * cols;
  float peak = Shift ? -FLT_MAX : 0, total = 0;
  const auto merge_partial_sums = [&](float other_peak, float other_total) {
    const float new_peak = Shift ? fmaxf(peak, other_peak) : 0;
    total = total * __expf(peak - new_peak) + other_total * __expf(other_peak - new_peak);
    peak = new_peak;
  };
  for (Index i = threadIdx.x; i < cols; i += 32) merge_partial_sums(x[base + i], 1);
  for (int step = 16; step > 0; step /= 2)
    merge_partial_sums(__shfl_xor_sync(~0U, peak, step), __shfl_xor_sync(~0U, total, step));
  for (Index i = threadIdx.x; i < cols; i += 32) out[base + i] = __fdividef(__expf(x[base + i] - peak), total);
}

template <bool Shift>
void launch_softmax(kg::Call& call) {
  compute_softmax<Shift><<<static_cast<unsigned>(call.axis("rows")), 32, 0, call.stream()>>>(
      call.in<float>("x"), call.out<float>("out"), call.axis("cols"));
}

KG_KERNEL(softmax, right_online_fast_math, launch_softmax<true>);
KG_KERNEL(softmax, wrong_no_maximum, launch_softmax<false>);

/// Each `blockIdx.y` adds `span` terms.
__global__ void accumulate_products(const float* a, const float* b, float* out, Index m, Index n, Index k, Index span) {
  const Index at = get_thread_index();
  if (at >= m * n) return;
  float sum = 0;
  for (Index i = blockIdx.y * span; i < k && i < (blockIdx.y + 1) * span; ++i)
    sum += a[at / n * k + i] * b[i * n + at % n];
  atomicAdd(out + at, sum);
}

void launch_matmul(kg::Call& call, unsigned splits, Index span) {
  const Index m = call.axis("m"), n = call.axis("n");
  cudaMemsetAsync(call.out<float>("out"), 0, m * n * sizeof(float), call.stream());
  accumulate_products<<<dim3(count_blocks(m * n), splits), threads, 0, call.stream()>>>(
      call.in<float>("a"), call.in<float>("b"), call.out<float>("out"), m, n, call.axis("k"), span);
}

KG_KERNEL(matmul, right_sequential, [](kg::Call& call) { launch_matmul(call, 1, call.axis("k")); });
KG_KERNEL(matmul, right_split_k, [](kg::Call& call) { launch_matmul(call, 8, (call.axis("k") + 7) / 8); });
KG_KERNEL(matmul, wrong_split_k_rounds_down, [](kg::Call& call) { launch_matmul(call, 8, call.axis("k") / 8); });

}  // namespace
}  // namespace corpus
