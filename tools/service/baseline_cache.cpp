#include "tools/service/baseline_cache.h"

#include "harness/analysis/statistics.h"
#include "tools/service/digest.h"
#include "tools/service/log.h"

#include <algorithm>
#include <cmath>

namespace kg::service {
namespace {

constexpr std::int64_t validation_pair_count = 8;
// A cached time must match the validation pairs within the relative half width of their interval, clamped to this
// range.
constexpr double min_relative_tolerance = 0.02, max_relative_tolerance = 0.15;

/// Returns std::nullopt if `cached_us` fails validation.
std::optional<TimedCase> time_against_cached_baseline(double cached_us, Job job,
                                                      const std::function<Row(const Job&)>& run_job) {
  const std::int64_t repeats = job.timing.repeats.value_or(validation_pair_count);
  job.timing.repeats = std::min(repeats, validation_pair_count);
  const Row pairs = run_job(job);
  if (!pairs.speedup || !pairs.timing || !pairs.baseline_time_us) return TimedCase{pairs};
  const double fresh_us = *pairs.baseline_time_us;
  const double relative_tolerance =
      std::clamp(compute_relative_half_width(*pairs.speedup), min_relative_tolerance, max_relative_tolerance);
  if (std::abs(cached_us / fresh_us - 1) > relative_tolerance) return std::nullopt;

  job.timing.repeats = repeats;
  job.baseline.clear();
  Row row = run_job(job);
  if (!row.timing || row.verdict != Verdict::correct) return TimedCase{row};
  // If the reference synchronizes with the host, the paired run uses a different measure, so the times are not
  // comparable.
  if (row.timing->measure != pairs.timing->measure) return std::nullopt;
  const Interval& time = row.timing->time_us;
  row.baseline_time_us = cached_us;
  row.speedup = {.value = cached_us / time.value,
                 .low = std::min(cached_us, fresh_us) / time.high,
                 .high = std::max(cached_us, fresh_us) / time.low};
  return time.low > 0 ? std::optional(TimedCase{row, true}) : std::nullopt;
}

}  // namespace

TimedCase time_with_cache(Store& store, const std::string& scope, const Job& job,
                          const std::function<Row(const Job&)>& run_job) {
  const std::string key = compute_sha256(dump_json({scope, job.case_index, job.timing}));
  std::optional<TimedCase> timed;
  try {
    if (const auto cached_us = store.find_baseline(key)) timed = time_against_cached_baseline(*cached_us, job, run_job);
    if (timed) return *timed;
    timed = {run_job(job)};
    if (timed->row.baseline_time_us) store.put_baseline(key, *timed->row.baseline_time_us);
  } catch (const StoreError& error) {
    log_message(std::string("the baseline cache: ") + error.what());
  }
  return timed ? *timed : TimedCase{run_job(job)};
}

}  // namespace kg::service
