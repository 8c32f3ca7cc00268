#include "launchers.cuh"

namespace suites::cuda {

SUITES_INSTANTIATE_LAUNCHER(template, SoftmaxLauncher);

}  // namespace suites::cuda
