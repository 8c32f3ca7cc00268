#pragma once
// `launch_rowwise` instantiates about 35 GPU kernels per formula and dtype, which is most of the suite's compile time.
// The declarations below move that work from row_kernels.cu to the files of this directory, which compile in parallel
// and do not parse kernelgate's headers. A formula that is not listed here is compiled where it is registered.

#include "../row_layouts.cuh"

namespace suites::cuda {

template <typename T>
using SoftmaxLauncher = void(const RowJob<Softmax, T>&);
template <typename T>
using RmsNormLauncher = void(const RowJob<RmsNorm, T>&, Vector<T>, Scalar);
template <typename T>
using AddRmsNormLauncher = void(const RowJob<AddRmsNorm, T>&, Matrix<const T>, Vector<T>, Scalar, Matrix<T>);
template <typename T>
using LayerNormLauncher = void(const RowJob<LayerNorm, T>&, Vector<T>, Vector<T>, Scalar);

/// Declares (`extern template`) or defines (`template`) `launch_rowwise` with the type `Launcher<T>` for each dtype.
#define SUITES_INSTANTIATE_LAUNCHER(keywords, Launcher) \
  keywords Launcher<float> launch_rowwise;              \
  keywords Launcher<__half> launch_rowwise;             \
  keywords Launcher<__nv_bfloat16> launch_rowwise

SUITES_INSTANTIATE_LAUNCHER(extern template, SoftmaxLauncher);
SUITES_INSTANTIATE_LAUNCHER(extern template, RmsNormLauncher);
SUITES_INSTANTIATE_LAUNCHER(extern template, AddRmsNormLauncher);
SUITES_INSTANTIATE_LAUNCHER(extern template, LayerNormLauncher);

}  // namespace suites::cuda
