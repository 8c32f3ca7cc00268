#include "harness/device/torch_compat.h"

// Features are detected, not inferred from version numbers, so that nightly builds and releases between the tested
// ones compile too. The functions are templates because `if constexpr` discards a branch only in a template.

namespace kg {
namespace {

template <typename Context>
std::vector<GlobalSetting> detect_settings() {
  std::vector<GlobalSetting> settings;
  if constexpr (requires { &Context::cudnnDepthwiseKernel; }) {
    settings.push_back(make_context_setting<&Context::cudnnDepthwiseKernel, &Context::setCuDNNDepthwiseKernel>(
        "the depthwise convolution backend"));
  }
  if constexpr (requires { &Context::preferCublasltGroupedGemm; }) {
    settings.push_back(
        make_context_setting<&Context::preferCublasltGroupedGemm, &Context::setPreferCublasltGroupedGemm>(
            "the grouped GEMM backend"));
  }
  if constexpr (requires { &Context::allowNativeAot; }) {
    settings.push_back(
        make_context_setting<&Context::allowNativeAot, &Context::setAllowNativeAot>("native AOT kernels"));
  }
  if constexpr (requires { &Context::maskUnconditionalNativeAot; }) {
    settings.push_back(
        make_context_setting<&Context::maskUnconditionalNativeAot, &Context::setMaskUnconditionalNativeAot>(
            "unconditional native AOT kernels"));
  }
  return settings;
}

template <typename Context>
at::Float32Precision read_unresolved_precision(const Context& context, at::Float32Backend backend, at::Float32Op op) {
  // In torch 2.16 cuDNN's entries start as Float32Precision::DEFAULT, which `float32Precision` reports as TF32.
  // Restoring TF32 would stop them from following `torch.backends.fp32_precision`.
  if constexpr (requires { context.rawFloat32Precision(backend, op); }) {
    return context.rawFloat32Precision(backend, op);
  } else {
    return context.float32Precision(backend, op);
  }
}

}  // namespace

std::vector<GlobalSetting> get_release_specific_settings() { return detect_settings<at::Context>(); }

at::Float32Precision read_stored_float32_precision(at::Float32Backend backend, at::Float32Op op) {
  return read_unresolved_precision(at::globalContext(), backend, op);
}

}  // namespace kg
