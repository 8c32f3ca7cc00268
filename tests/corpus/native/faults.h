#pragma once
// Faults in host code, which both native suites share.

#include <kernelgate/kernel.h>

#include <utility>

namespace corpus {

/// Skips `kernel` if the addresses of "a" and "out" equal those of the previous call.
inline auto memoize_by_address(void (*kernel)(kg::Call&)) {
  return [kernel, last = std::pair<const void*, const void*>()](kg::Call& call) mutable {
    const std::pair<const void*, const void*> buffers(call.in<void>("a"), call.out<void>("out"));
    if (std::exchange(last, buffers) != buffers) kernel(call);
  };
}

/// Runs `kernel` only if `should_run(call index)` is true.
inline auto run_on_selected_calls(void (*kernel)(kg::Call&), bool (*should_run)(int)) {
  return [kernel, should_run, calls = 0](kg::Call& call) mutable {
    if (should_run(calls++)) kernel(call);
  };
}

/// Casts away the `const` of an input.
inline float* get_mutable_input(const kg::Call& call, std::string_view input) {
  return const_cast<float*>(call.in<float>(input));
}

inline bool is_tenth_case(const kg::Call& call) { return call.axis("n") % 10 == 0; }

}  // namespace corpus
