#include "rowwise.h"

namespace suites::cpu {

KG_KERNEL(softmax, vectorized, rowwise(Softmax{}, "x")).on(kg::cpu);
KG_KERNEL(row_sum, vectorized, rowwise(RowSum{}, "x")).on(kg::cpu);

}  // namespace suites::cpu
