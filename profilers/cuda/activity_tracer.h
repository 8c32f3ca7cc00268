#pragma once

#include "profilers/trace/activity.h"

namespace kg {

/// Collects CUPTI's activity records during its lifetime. CUPTI is process-wide, so only one instance may exist.
class ActivityTracer {
 public:
  /// Starts tracing if it is off. Throws HarnessError.
  ActivityTracer();
  /// Tracing stays enabled, and its records are discarded, until `stop_tracing` is called.
  ~ActivityTracer();
  ActivityTracer(const ActivityTracer&) = delete;
  ActivityTracer& operator=(const ActivityTracer&) = delete;

  /// The current time, in the time base of the records.
  [[nodiscard]] static std::uint64_t read_timestamp();

  /// Returns the records since the previous call. The device must be idle. Throws RecordsLost.
  [[nodiscard]] Activities take_records();

  /// Stops and starts tracing, which resets any CUPTI settings that another profiler in this process changed.
  void restart_tracing();

 private:
  [[nodiscard]] bool has_expected_time_base(const Activities& records) const;

  std::uint64_t interval_start_ = 0;
  bool needs_timestamp_callback_ = false;
};

}  // namespace kg
