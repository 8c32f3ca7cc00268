#include "rowwise.h"

namespace suites::cpu {

KG_KERNEL(layer_norm, vectorized, rowwise(LayerNorm{}, "x", per_column("weight"), per_column("bias"), scalar("eps")))
    .on(kg::cpu);

}  // namespace suites::cpu
