#pragma once

#include "harness/gate/gate.h"

namespace kg {

/// Verifies a kernel again, as if it had declared a precision and a waiver.
using DeclarationCheck = std::function<bool(Precision, Waiver)>;

/// Adds a likely cause or a declaration to the finding of a wrong `kernel`, if there is evidence for one.
void add_hint(Gate& gate, GatedKernel& kernel, const DeclarationCheck& is_correct_with);

}  // namespace kg
