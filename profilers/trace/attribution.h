#pragma once

#include "profilers/trace/clock.h"

#include <span>

namespace kg {

/// The interval that the host spent in one call, in the time base of the records.
struct CallWindow {
  std::uint64_t start = 0, end = 0;
};

/// Assigns each device activity to the call during which any thread launched it, and drops the other activities.
///
/// `has_markers` means that a marker kernel was launched before each call, so that work with an unknown launch can be
/// assigned by its order on the device. Graphs need that, since CUPTI 13.0 can give them wrong correlation IDs.
/// Throws RecordsLost if a launch has no device record, a device record has no launch, or a timestamp is missing.
[[nodiscard]] ClockRecords attribute_activities(Activities records, std::span<const CallWindow> calls,
                                                bool has_markers);

}  // namespace kg
