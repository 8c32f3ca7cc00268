#pragma once
// The parts of libtorch that differ between the supported releases, 2.11 and later.

#include <ATen/Context.h>

#include <vector>

namespace kg {

/// A process-wide or thread-local setting that changes what other code computes, or how fast.
struct GlobalSetting {
  const char* name;
  int (*get_value)();
  void (*set_value)(int);
};

/// A setting of `at::Context` whose setter takes one argument of the type that its getter returns.
template <auto Getter, auto Setter>
[[nodiscard]] constexpr GlobalSetting make_context_setting(const char* name) {
  using SettingValue = decltype((at::globalContext().*Getter)());
  return {name, [] { return static_cast<int>((at::globalContext().*Getter)()); },
          [](int value) { (at::globalContext().*Setter)(static_cast<SettingValue>(value)); }};
}

/// The settings that this release has and torch 2.11 does not.
[[nodiscard]] std::vector<GlobalSetting> get_release_specific_settings();

/// The value to pass to `setFloat32Precision` in order to restore this entry exactly. Requires the entries that it
/// inherits from to be NONE.
[[nodiscard]] at::Float32Precision read_stored_float32_precision(at::Float32Backend backend, at::Float32Op op);

}  // namespace kg
