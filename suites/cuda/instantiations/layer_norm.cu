#include "launchers.cuh"

namespace suites::cuda {

SUITES_INSTANTIATE_LAUNCHER(template, LayerNormLauncher);

}  // namespace suites::cuda
