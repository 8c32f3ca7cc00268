#pragma once

#include "harness/protocol/catalogue.h"
#include "registry/registry.h"

namespace kg {

[[nodiscard]] Catalogue build_catalogue(const std::vector<RegisteredOp>& ops);

}  // namespace kg
