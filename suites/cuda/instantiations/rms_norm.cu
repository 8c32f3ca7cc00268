#include "launchers.cuh"

namespace suites::cuda {

SUITES_INSTANTIATE_LAUNCHER(template, RmsNormLauncher);

}  // namespace suites::cuda
