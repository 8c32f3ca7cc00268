#include "../formulas.h"
#include "elementwise.h"

namespace suites::cpu {

KG_KERNEL(relu, vectorized, elementwise(Relu{}, "x")).on(kg::cpu);
KG_KERNEL(gelu, vectorized, elementwise(Gelu{}, "x")).on(kg::cpu);
KG_KERNEL(silu, vectorized, elementwise(Silu{}, "x")).on(kg::cpu);
KG_KERNEL(sigmoid, vectorized, elementwise(Sigmoid{}, "x")).on(kg::cpu);
KG_KERNEL(tanh, vectorized, elementwise(Tanh{}, "x")).on(kg::cpu);
KG_KERNEL(abs, vectorized, elementwise(Abs{}, "x")).on(kg::cpu);
KG_KERNEL(add, vectorized, elementwise(Add{}, "a", "b")).on(kg::cpu);
KG_KERNEL(mul, vectorized, elementwise(Mul{}, "a", "b")).on(kg::cpu);
KG_KERNEL(add_relu, vectorized, elementwise(AddRelu{}, "a", "b")).on(kg::cpu);
KG_KERNEL(silu_mul, vectorized, elementwise(SiluMul{}, "gate", "up")).on(kg::cpu);

}  // namespace suites::cpu
