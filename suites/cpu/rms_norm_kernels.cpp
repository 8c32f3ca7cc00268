#include "rowwise.h"

namespace suites::cpu {

KG_KERNEL(rms_norm, vectorized, rowwise(RmsNorm{}, "x", per_column("weight"), scalar("eps"))).on(kg::cpu);
KG_KERNEL(add_rms_norm, vectorized,
          rowwise(AddRmsNorm{}, "x", matrix_in("residual"), per_column("weight"), scalar("eps"), matrix_out("sum")))
    .on(kg::cpu);

}  // namespace suites::cpu
