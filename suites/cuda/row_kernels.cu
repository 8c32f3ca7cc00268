#include "instantiations/launchers.cuh"
#include "rowwise.cuh"

namespace suites::cuda {

KG_KERNEL(softmax, vectorized, rowwise(Softmax{}, "x")).on(kg::cuda).setup(reserve_partials<Softmax>);

KG_KERNEL(row_sum, vectorized, rowwise(RowSum{}, "x")).on(kg::cuda).setup(reserve_partials<RowSum>);

KG_KERNEL(rms_norm, vectorized, rowwise(RmsNorm{}, "x", per_column("weight"), scalar("eps")))
    .on(kg::cuda)
    .setup(reserve_partials<RmsNorm>);

KG_KERNEL(add_rms_norm, vectorized,
          rowwise(AddRmsNorm{}, "x", matrix_in("residual"), per_column("weight"), scalar("eps"), matrix_out("sum")))
    .on(kg::cuda)
    .setup(reserve_partials<AddRmsNorm>);

KG_KERNEL(layer_norm, vectorized, rowwise(LayerNorm{}, "x", per_column("weight"), per_column("bias"), scalar("eps")))
    .on(kg::cuda)
    .setup(reserve_partials<LayerNorm>);

}  // namespace suites::cuda
