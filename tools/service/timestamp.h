#pragma once
// Wall-clock time.

#include "support/json.h"

#include <cstdint>

namespace kg::service {

/// Milliseconds since the Unix epoch. Deadlines must survive a restart, so they cannot use a steady clock.
using UnixMilliseconds = std::int64_t;

[[nodiscard]] UnixMilliseconds get_unix_milliseconds();

/// Returns a string such as "2026-05-04T09:00:00.250Z", or null if `instant` is 0.
[[nodiscard]] Json format_timestamp(UnixMilliseconds instant);

}  // namespace kg::service
