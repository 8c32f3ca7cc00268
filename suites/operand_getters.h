#pragma once
// How a kernel's registration names its operands. Each function returns a getter `(call, T{})`, which looks up the
// operand `name` in `call` with the element type `T`.

#include "operands.h"

#include <kernelgate/kernel.h>

namespace suites {

inline auto matrix_in(const char* name) {
  return [name]<typename T>(const kg::Call& call, T) { return Matrix<const T>{call.in<T>(name)}; };
}

inline auto matrix_out(const char* name) {
  return [name]<typename T>(const kg::Call& call, T) { return Matrix<T>{call.out<T>(name)}; };
}

inline auto per_column(const char* name) {
  return [name]<typename T>(const kg::Call& call, T) { return Vector<T>{call.in<T>(name)}; };
}

inline auto scalar(const char* name) {
  return [name](const kg::Call& call, auto) { return Scalar{call.scalar<float>(name)}; };
}

}  // namespace suites
