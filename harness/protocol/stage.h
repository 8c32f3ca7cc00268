#pragma once

#include <cstdint>

namespace kg {

/// Whose code a worker is running, and therefore what a crash or a timeout is attributed to.
enum class Stage : std::uint8_t {
  harness,    ///< kernelgate.
  reference,  ///< The problem: its reference, input factories or check.
  gate,       ///< The single kernel that the event names.
  timing,     ///< One of the kernels that the event names.
  profile,    ///< The single kernel that the event names.
};

}  // namespace kg
