#include "launchers.cuh"

namespace suites::cuda {

SUITES_INSTANTIATE_LAUNCHER(template, AddRmsNormLauncher);

}  // namespace suites::cuda
